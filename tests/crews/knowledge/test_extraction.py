import io
import zipfile

import pytest
from docx.oxml import OxmlElement
from PIL import Image

from crews.knowledge.extraction import MAX_DOCUMENT_BYTES, read_document
from crews.knowledge.parser_process import parse_document
from crews.knowledge.sections import UnreadableDocumentError
from tests.crews.knowledge.files import FILLED_FORM, PRICING, build_docx, build_pdf


def parse_blocks(document_format, content):
    return [
        block
        for _, section_blocks, _ in parse_document(document_format, content)["sections"]
        for block in section_blocks
    ]


def test_markdown_is_divided_by_its_headings_and_not_by_comments_in_code():
    parsed_document = read_document(PRICING + b"\n```sh\n# not a heading\nlogin <your key>\n```\n", "Pricing.MD")

    assert [section.headings for section in parsed_document.sections] == [["Pricing", "Plans"], ["Pricing", "Refunds"]]
    assert parsed_document.text == PRICING.decode() + "\n# not a heading\nlogin <your key>"


def test_heading_with_nothing_under_it_is_kept_as_text():
    assert parse_blocks("markdown", b"## Closed on Sundays\n## Prices\nFree.\n## Call us") == [
        "Closed on Sundays",
        "Free.",
        "Call us",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, newline):
    file_content = "Prices\n======\n\nA café\ncosts 2.\n\nTea is free.\n".replace("\n", newline).encode(encoding)

    assert parse_document("text", file_content)["sections"] == [
        [["Prices"], ["A café\ncosts 2.", "Tea is free."], None]
    ]


def test_html_gives_its_content_without_menus_or_scripts():
    page = """<meta charset="windows-1252"><nav>Home</nav><script>track()</script><!-- draft -->
    <h1>Caf\xe9</h1><p>Now <s>30</s> <b>2</b>0. See <a href="https://shop.example/terms">the terms</a>.
    <ol start=3><li><p>Pay</p><li>Drink</ol>""".encode("cp1252")

    assert parse_document("html", page)["sections"] == [
        [["Café"], ["Now ~~30~~ 20. See the terms (https://shop.example/terms).", "3. Pay", "4. Drink"], None]
    ]


def test_html_is_read_past_its_closing_tag_and_under_tags_that_are_never_closed():
    page = "<html><body>" + "<font>" * 300 + "<p>Café</p></body></html><p>Tea</p>"

    assert parse_blocks("html", page.encode()) == parse_blocks("html", page.encode("utf-16")) == ["Café", "Tea"]


def test_each_value_of_a_table_keeps_its_column_beside_merged_cells():
    table = b"<table><tr><th>Plan<th>Term<th>Price<tr><td rowspan=2>Team<td>Month<td>20<tr><td>Year<td>200</table>"

    assert parse_blocks("html", table) == [
        "| Plan | Term | Price |\n| --- | --- | --- |\n| Team | Month | 20 |\n| Team | Year | 200 |"
    ]


@pytest.mark.parametrize(
    "file_content",
    [
        'plan,price\nTeam,"1,5"\nSolo,2\n',
        "plan;price\r\nTeam;1,5\r\n;\r\nSolo;2",
        "sep=;\nplan;price\nTeam;1,5\nSolo;2\n",
        "Price list\n\nplan\tprice\nTeam\t1,5\nSolo\t2\n",
    ],
)
def test_csv_gives_the_same_table_however_it_was_saved(file_content):
    assert parse_blocks("csv", file_content.encode())[-1] == "| plan | price |\n| Team | 1,5 |\n| Solo | 2 |"


def test_word_gives_headings_tables_and_tracked_insertions():
    def write_content(document):
        document.add_heading("Plans")
        paragraph = document.add_paragraph("Refunds are ")
        inserted = OxmlElement("w:ins")
        inserted.append(paragraph.add_run("not ")._r)
        paragraph._p.append(inserted)
        paragraph.add_run("given.")
        for row, texts in zip(document.add_table(2, 2).rows, [("Plan", "Seats"), ("Team", "10")], strict=True):
            row.cells[0].text, row.cells[1].text = texts

    assert (
        read_document(build_docx(write_content), "a.docx").text
        == "# Plans\n\nRefunds are not given.\n\n| Plan | Seats |\n| Team | 10 |"
    )


def test_word_gives_a_fields_value_and_a_raised_number_and_counts_its_pictures():
    def write_content(document):
        paragraph = document.add_paragraph("Owed: ")
        field = OxmlElement("w:fldSimple")
        field.append(paragraph.add_run("20")._r)
        paragraph._p.append(field)
        paragraph.add_run("1").font.superscript = True
        Image.new("L", (4, 4)).save(picture := io.BytesIO(), "PNG")
        document.add_picture(picture)

    result = parse_document("word", build_docx(write_content))
    assert (result["sections"][0][1], result["warnings"]) == (["Owed: 20^1"], ["Its pictures were not read: it has 1."])


def test_what_was_filled_into_a_form_is_read():
    assert parse_blocks("pdf", FILLED_FORM) == ["450 EUR"]
    assert parse_blocks("html", b"<input type=checkbox checked>Refund <input type=checkbox>Swap") == [
        "[x] Refund [ ] Swap"
    ]


def test_pdf_keeps_pages_and_bookmarks_and_names_the_pages_that_are_pictures():
    parsed_document = read_document(build_pdf(("Plans", "Team costs 20."), None, "Solo costs 5."), "prices.pdf")

    assert [(section.headings, section.blocks, section.page) for section in parsed_document.sections] == [
        (["Plans"], ["Team costs 20."], 1),
        (["Plans"], ["Solo costs 5."], 3),
    ]
    assert parsed_document.warnings == ["Pages that are only pictures were not read: 2."]


def test_pdf_that_only_restricts_editing_is_read():
    assert parse_blocks("pdf", build_pdf("Team costs 20.", password="")) == ["Team costs 20."]


@pytest.mark.parametrize(
    ("document_format", "content", "code"),
    [
        ("pdf", lambda: build_pdf(None, None), "scan"),
        ("pdf", lambda: build_pdf("Secret.", password="open sesame"), "encrypted"),
        ("pdf", lambda: build_pdf("Cut short.")[:300], "damaged"),
        ("word", lambda: b"plain text", "damaged"),
        ("word", lambda: b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
        ("csv", lambda: build_docx(lambda _: None), "unsupported"),
        ("csv", lambda: b'a,b\n1,"open\n2,3\n', "damaged"),
        ("text", lambda: "café au lait".encode("cp1252"), "encoding"),
        ("html", lambda: b"<script>render()</script>", "empty"),
    ],
)
def test_unreadable_file_raises_its_specific_error_code(document_format, content, code):
    with pytest.raises(UnreadableDocumentError) as exception_info:
        parse_document(document_format, content())
    assert exception_info.value.code == code


@pytest.mark.parametrize(
    ("name", "size", "reason"),
    [
        ("a.txt", MAX_DOCUMENT_BYTES + 1, "over the limit of 25 MB"),
        ("a.xlsx", 1, "must end with"),
        ("a.md", 0, "no text"),
    ],
)
def test_error_names_the_file(name, size, reason):
    with pytest.raises(UnreadableDocumentError, match=f"{name} can't be read: .*{reason}"):
        read_document(b"x" * size, name)


def test_parser_is_stopped_at_its_timeout():
    with pytest.raises(UnreadableDocumentError, match=r"takes over 0\.001 s"):
        read_document(PRICING, "a.md", timeout_seconds=0.001)


def test_small_file_that_unpacks_past_the_limit_on_memory_is_refused():
    with zipfile.ZipFile(file_content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", b"<a>" + b"<b/>" * 5_000_000 + b"</a>")

    with pytest.raises(UnreadableDocumentError) as exception_info:
        read_document(file_content.getvalue(), "a.docx", max_memory_bytes=80 * 2**20)
    assert exception_info.value.code == "too_complex"
