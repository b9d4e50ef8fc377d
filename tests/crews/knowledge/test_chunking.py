from hypothesis import given
from hypothesis import strategies as st

from crews.knowledge.chunking import MAX_PASSAGE_LENGTH, split_section
from crews.knowledge.sections import Section

BLOCKS = st.builds(str.__mul__, st.text("ab .\n。", max_size=12), st.integers(1, 300))


def split_blocks(blocks):
    return list(split_section(Section([], blocks)))


@given(st.lists(BLOCKS, max_size=8))
def test_passages_are_short_and_lose_no_text(blocks):
    passages = split_blocks(blocks)

    assert all(0 < len(passage) <= MAX_PASSAGE_LENGTH for passage in passages)
    assert "".join("".join(passages).split()) == "".join("".join(blocks).split())


def test_long_paragraph_is_split_between_sentences():
    passages = split_blocks(["Refunds take five working days. " * 60])

    assert len(passages) == 3
    assert all(passage.startswith("Refunds") and passage.endswith("days.") for passage in passages)


def test_row_added_to_a_long_table_changes_few_passages():
    rows = [f"sku: {number:05}; price: 20; stock: plenty" for number in range(5000)]
    before = split_blocks(rows)
    after = split_blocks(["sku: 99999; price: 10; stock: plenty", *rows])

    assert len(set(after) - set(before)) < len(before) / 20


def test_row_added_to_a_long_pipe_table_changes_few_passages():
    rows = [f"| {number:05} | 20 | plenty |" for number in range(5000)]
    before, after = (
        split_blocks(["\n".join(["| SKU | Price | Stock |", *body])]) for body in (rows, ["| 9 | 1 | 0 |", *rows])
    )

    assert len(set(after) - set(before)) < len(before) / 20


def test_each_passage_of_a_long_table_repeats_its_header_and_its_spanning_row():
    header = ["| Item | Days |", "| --- | --- |"]
    regions = {region: [f"| {region} item {index} | 30 |" for index in range(60)] for region in ("Europe", "Asia")}
    table = [*header, "| Europe |", *regions["Europe"], "| Asia |", *regions["Asia"]]

    rows_by_region = {"Europe": [], "Asia": []}
    for passage in split_blocks(["\n".join(table)]):
        lines = passage.split("\n")
        region = None
        assert lines[:2] == header
        for line in lines[2:]:
            if line.count("|") == 2:
                region = line.strip("| ")
            else:
                rows_by_region[region].append(line)
    assert rows_by_region == regions


@given(st.lists(st.integers(0, 150), min_size=1, max_size=30), st.integers(1, 4))
def test_values_of_a_long_row_stay_beside_their_column_name_and_row_name(word_counts, row_count):
    rows = [["Key", *(f"c{column}" for column in range(len(word_counts)))]]
    for row in range(row_count):
        rows.append([f"r{row}", *(f"r{row}c{column} " * count for column, count in enumerate(word_counts))])

    word_count = 0
    for passage in split_blocks(["\n".join(f"| {' | '.join(row)} |" for row in rows)]):
        assert len(passage) <= MAX_PASSAGE_LENGTH
        for table in passage.split("\n\n"):
            header, *body = ([cell.strip() for cell in line[1:-1].split("|")] for line in table.split("\n"))
            for key, *cells in body:
                for name, cell in zip(header[1:], cells, strict=True):
                    assert set(cell.split()) <= {key + name}
                    word_count += len(cell.split())
    assert word_count == sum(word_counts) * row_count


@given(st.lists(st.lists(BLOCKS, min_size=1, max_size=4), min_size=1, max_size=4))
def test_passages_of_any_table_are_within_the_limit(rows):
    table = "\n".join(f"| {' | '.join(' '.join(cell.split()) for cell in row)} |" for row in rows)

    assert all(0 < len(passage) <= MAX_PASSAGE_LENGTH for passage in split_blocks([table]))
