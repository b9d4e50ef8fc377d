import csv
import io
import json
import zipfile
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crews.common.exceptions import InvalidInputError, PayloadTooLargeError
from crews.common.tabular.reader import read_table
from crews.common.tabular.types import TableOptions, TableSchema
from tests.support.workbooks import build_workbook

CELLS = st.text('aé請 ,;|\t"\n{', min_size=1, max_size=8).map(str.strip).filter(bool)
ROWS = st.lists(st.fixed_dictionaries({"message": CELLS, "external_id": CELLS | st.just("")}), min_size=1, max_size=4)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
LINE_ENDINGS = st.sampled_from(["\n", "\r\n"])


SCHEMA = TableSchema(("message", "external_id", "to", "inputs"), ("message",), {"message": ("description", "body")})


def read_rows(content, max_rows=None, **options):
    return read_table(content, SCHEMA, TableOptions(**options), max_rows).rows


def read_values(content):
    return [row for _, row in read_rows(content)]


@given(
    ROWS,
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    LINE_ENDINGS,
    ENCODINGS,
    st.booleans(),
)
def test_csv_reads_the_same_however_a_spreadsheet_saved_it(rows, separator, quoting, line_ending, encoding, has_title):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=line_ending)
    if has_title:
        writer.writerows([["Open requests", ""], []])
    writer.writerows([["Message", "External ID"], *([row["message"], row["external_id"]] for row in rows), ["", ""]])
    assert read_values(text.getvalue().encode(encoding)) == rows


@given(ROWS, st.sampled_from([None, 2]), st.booleans(), LINE_ENDINGS, ENCODINGS)
def test_json_reads_the_same_as_lines_or_as_an_array(rows, indent, as_array, line_ending, encoding):
    text = line_ending.join(
        json.dumps(value, indent=indent, ensure_ascii=False) for value in ([rows] if as_array else rows)
    )
    assert read_values(text.encode(encoding)) == rows


@given(st.sampled_from([b"", b"message,to\n", b'{"message":']), st.binary() | CELLS.map(str.encode))
def test_any_bytes_give_rows_or_an_input_error(start, rest):
    with suppress(InvalidInputError):
        assert all(line >= 1 and isinstance(row, dict) for line, row in read_rows(start + rest))


def test_each_row_has_the_number_of_its_first_line():
    assert [line for line, _ in read_rows(b'message,to\n"a\nb",x\n\nc,y\n')] == [2, 5]
    assert [line for line, _ in read_rows(b'{\n"message": "a"}\n\n{"message": "b"}')] == [1, 4]


@pytest.mark.parametrize("content", [b"message\nHello", b'{"message": "Hello"}'])
def test_markdown_fence_around_a_file_is_not_a_row(content):
    assert read_rows(b"```text\n%b\n```\n" % content) == [(2 + content.count(b"\n"), {"message": "Hello"})]


def test_file_with_too_many_rows_is_rejected_without_parsing_the_rest():
    assert len(read_rows(b"message\na\nb\n", max_rows=2)) == 2
    with pytest.raises(InvalidInputError, match="line 4: the file may have at most 2 rows"):
        read_rows(b'message\na\nb\nc\n"never closed', max_rows=2)


@pytest.mark.parametrize("row", ["Total is wrong,7", "Total?,7", "Totally,7", "Total,ticket-7"])
def test_request_that_starts_with_total_is_a_request(row):
    assert len(read_values(f"message,external_id\n{row}\n".encode())) == 1


def test_commas_in_a_file_of_one_column_are_text():
    assert read_values(b"message\nHello, world\n") == [{"message": "Hello, world"}]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "the file is empty"),
        (b'[{"message": "a"},\n{"message": "b"}', "line 2: the array is not closed"),
        (b"message\n", "no rows"),
        (b"text,to\na,b\n", "no header row names the column “message”; choose one of “text”, “to”"),
        (b"message,Message\na,b\n", "line 1: message: two columns"),
        (b"message,to\nHello, world,billing\n", "line 2: more values than the header"),
        (b"message,inputs.amount\nRefund me,20\nTotal,20\n", "line 3: this looks like a row of totals"),
        ("id;message;sum\n1;a;2\n;Grand total:;1.200,50 €\n".encode(), "line 3: this looks like a row of totals"),
        (b'message,to\na,b\n"open,c\nd,e\n', "line 3: a quoted value is not closed"),
        ("message\ncafé\n".encode("cp1252"), "line 2: the file is not UTF-8"),
        (b'// Exported today\n{"message": "a"}', "line 1: not valid JSON"),
        (b"PK\x03\x04", "workbook"),
        (b'{"message": "a"}\n{"message": \n', "line 2: not valid JSON"),
        (b'{"message": "a"}\n5\n', "line 2: each line must be a JSON object"),
    ],
)
def test_malformed_file_is_rejected_with_its_line_number(content, expected):
    with pytest.raises(InvalidInputError, match=expected):
        read_values(content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (b"Description,Status\nHello,open\n", {}, "Hello"),
        (b"Description,Message\nOther,Hello\n", {}, "Hello"),
        (b"Description,Channel\nHello,Message\n", {}, "Hello"),
        (b"Description,Open tickets\nMessage,Status,Tags\nHello,open,x\n", {}, "Hello"),
        (b"Description,Tag,Tag\nHello,a,b\n", {}, "Hello"),
        (b"Message,Anliegen\nOther,Hello\n", {"columns": {"message": "anliegen"}}, "Hello"),
        (b'{"body": "Hello"}', {}, "Hello"),
        (b'{"Note": "Hello", "message": "Other"}', {"columns": {"message": "Note"}}, "Hello"),
        ("message\ncafé – 5 €\n".encode("cp1252"), {"encoding": "Windows-1252"}, "café – 5 €"),
        ("message\ncafé\n".encode("utf-8-sig"), {"encoding": "utf-8"}, "café"),
    ],
)
def test_message_comes_from_the_chosen_column_or_else_its_own_or_else_its_only_alias(content, options, expected):
    assert [row["message"] for _, row in read_rows(content, **options)] == [expected]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (b"Description,Body\na,b\n", {}, "several columns could hold `message`: “Description”, “Body”"),
        (b"Note,Part\na,Body\nb,Head\n", {}, "no header row names the column “message”"),
        (b"message\na\n", {"columns": {"to": "Team"}}, "there is no column “Team”"),
        (b"message\na\n", {"columns": {"colour": "message"}}, "there is no field “colour”"),
        (b"message\na\n", {"encoding": "klingon"}, "there is no encoding “klingon”"),
        (b"message\na\n", {"encoding": "hex"}, "there is no encoding “hex”"),
        (b"message\na\n", {"encoding": "punycode"}, "there is no encoding “punycode”"),
        (b"message;external_id\na;7\nb;1,23457E+15\n", {}, "line 3: external_id: a spreadsheet has rounded"),
        (b"message,inputs.order\na,1234567890123450000\n", {}, "line 2: inputs.order: a spreadsheet has rounded"),
    ],
)
def test_ambiguous_file_or_invalid_option_is_rejected(content, options, expected):
    with pytest.raises(InvalidInputError, match=expected):
        read_rows(content, **options)


@pytest.mark.parametrize("external_id", ["2000004812345670", "1234567890123456000", "12E45", "007"])
def test_exact_id_is_accepted(external_id):
    assert read_values(f"message,external_id\na,{external_id}\n".encode())[0]["external_id"] == external_id


def test_workbook_cells_are_read_as_displayed_with_their_row_numbers():
    def format_cells(sheet):
        sheet.merge_cells("C4:C5")
        sheet["B5"].number_format = "00000"

    rows = [
        ["Open tickets"],
        [],
        ["Description", "External ID", "To", "inputs.value"],
        ["One_x000D_\ntwo", 123456789012345, "billing", datetime(2027, 1, 4)],
        [404, 42, None, 0.1 + 0.2],
    ]

    assert read_rows(build_workbook({"Notes": [["Exported today"]], "Tickets": rows}, format_cells)) == [
        (4, {"message": "One\ntwo", "external_id": "123456789012345", "to": "billing", "inputs.value": "2027-01-04"}),
        (5, {"message": "404", "external_id": "00042", "to": "billing", "inputs.value": "0.3"}),
    ]


def test_workbook_with_several_matching_sheets_needs_a_choice():
    content = build_workbook({"May": [["message"], ["a"]], "June": [["message"], ["b"]]})

    assert read_rows(content, sheet="June") == [(2, {"message": "b"})]
    for sheet in (None, "July"):
        with pytest.raises(InvalidInputError, match="“May”, “June”"):
            read_rows(content, sheet=sheet)


@pytest.mark.parametrize(
    ("value", "expected"),
    [(2000004812345670, "line 2: external_id: a spreadsheet has rounded"), ("=1+1", "line 2: the formula in column B")],
)
def test_workbook_cell_without_an_exact_value_is_rejected(value, expected):
    with pytest.raises(InvalidInputError, match=expected):
        read_rows(build_workbook({"Tickets": [["message", "external_id"], ["a", value]]}))


def test_workbook_is_limited_in_unpacked_size():
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 51 * 2**20)

    with pytest.raises(PayloadTooLargeError, match="unpacks to over 50 MB"):
        read_rows(content.getvalue())


def test_workbook_is_limited_in_cells_including_blank_ones(monkeypatch):
    monkeypatch.setattr("crews.common.tabular.workbook.MAX_CELL_COUNT", 10_000)

    with pytest.raises(PayloadTooLargeError, match="over 10,000 cells"):
        read_rows(build_workbook({"Tickets": [["message"], {"XFD": "distant"}]}))
