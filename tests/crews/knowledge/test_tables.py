import pytest
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from crews.knowledge.parser_process import parse_document
from tests.crews.knowledge.files import build_docx
from tests.crews.knowledge.test_extraction import parse_blocks

TERMS = [("Return window", "30 days"), ("Warranty", "24 months")]
TERMS_TABLE = "| Return window | 30 days |\n| Warranty | 24 months |"
TERMS_HTML = "<table><tr><td>Return window<td>30 days<tr><td>Warranty<td>24 months</table>"


def add_table(document, rows):
    table = document.add_table(len(rows), len(rows[0]))
    for row, texts in zip(table.rows, rows, strict=True):
        for cell, text in zip(row.cells, texts, strict=True):
            cell.text = text
    return table


@pytest.mark.parametrize(
    ("document_format", "content"),
    [
        ("word", build_docx(lambda document: add_table(document, TERMS))),
        ("csv", b"Return window,30 days\nWarranty,24 months\n"),
        ("html", TERMS_HTML.encode()),
        ("html", f"<table><tr><td>{TERMS_HTML}</table>".encode()),
        ("html", b"<table><tr><th>Return window<td>30 days<tr><th>Warranty<td>24 months</table>"),
        ("html", b"<table><tr><td><h3>Return window</h3><td>30 days<tr><td><h3>Warranty</h3><td>24 months</table>"),
        ("markdown", TERMS_HTML.encode()),
        ("markdown", TERMS_TABLE.encode()),
        ("markdown", f"| | |\n|-|-|\n{TERMS_TABLE}".encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_table_without_a_header_stays_a_table(document_format, content):
    assert parse_blocks(document_format, content) == [TERMS_TABLE]


@pytest.mark.parametrize(
    ("document_format", "content", "expected"),
    [
        ("csv", "a,,c\nd,e,f\n,g|h\n", "| a |  | c |\n| d | e | f |\n|  | g\\|h |  |"),
        ("csv", "a,b,\nc,d,\n", "| a | b |\n| c | d |"),
        (
            "csv",
            ",EU,,\na,b,c,d\n1,2,3,4",
            "|  | EU |  |  |\n| a | b | c | d |\n| --- | --- | --- | --- |\n| 1 | 2 | 3 | 4 |",
        ),
        ("markdown", "|a|b|\n|-|-|\n||c|", "| a | b |\n| --- | --- |\n|  | c |"),
        ("html", "<table><tr><td colspan=2>EU<tr><td><td>5</table>", "| EU |\n|  | 5 |"),
        (
            "html",
            "<table><tr><td rowspan=2>Plan<td colspan=2>Price<tr><td>Month<td>Year<tr><td>Team<td><td>200</table>",
            "| Plan | Price | Price |\n| Plan | Month | Year |\n| --- | --- | --- |\n| Team |  | 200 |",
        ),
        (
            "html",
            "<table><tr><td rowspan=150>a<td>b" + "<tr><td>b" * 149 + "</table>",
            "\n".join(["| a | b |"] * 150),
        ),
    ],
    ids=["csv", "trailing separator", "column groups", "markdown", "spanning row", "two header rows", "long row span"],
)
def test_blank_and_merged_cells_keep_values_in_their_columns(document_format, content, expected):
    assert parse_blocks(document_format, content.encode()) == [expected]


def test_word_table_keeps_columns_beside_merged_and_skipped_cells():
    def write_content(document):
        table = add_table(document, [("Plan", "Price"), ("Team", "20"), ("", "200"), ("", "5")])
        table.cell(1, 0).merge(table.cell(2, 0))
        last_row = table.rows[3]._tr
        last_row.remove(last_row.tc_lst[0])
        last_row.get_or_add_trPr().append(parse_xml(f'<w:gridBefore {nsdecls("w")} w:val="1"/>'))

    assert parse_blocks("word", build_docx(write_content)) == [
        "| Plan | Price |\n| Team | 20 |\n| Team | 200 |\n|  | 5 |"
    ]


def test_word_gives_displayed_headers_and_footers_and_puts_a_footnote_at_its_reference():
    def write_content(document):
        document.add_heading("Returns")
        run = document.add_paragraph("Within 30 days.").add_run()
        run._r.append(parse_xml(f'<w:footnoteReference {nsdecls("w")} w:id="2"/>'))
        document.add_heading("Warranty")
        document.add_paragraph("Two years.")
        note = '<w:footnote w:id="2"><w:p><w:r><w:t>Not sale items.</w:t></w:r></w:p></w:footnote>'
        xml = f"<w:footnotes {nsdecls('w')}>{note}</w:footnotes>".encode()
        part = Part(PackURI("/word/footnotes.xml"), "application/xml", xml, document.part.package)
        document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
        section = document.sections[0]
        section.header.paragraphs[0].text = "Valid until 2028"
        section.first_page_header.paragraphs[0].text = "Switched off"
        section.footer.paragraphs[0].text = "Call 555 0100"
        section.footer.add_paragraph("Page 1 of 2")

    assert [section[:2] for section in parse_document("word", build_docx(write_content))["sections"]] == [
        [["Returns"], ["Within 30 days. [Note: Not sale items.]"]],
        [["Warranty"], ["Two years."]],
        [["Page header"], ["Valid until 2028"]],
        [["Page footer"], ["Call 555 0100"]],
    ]


def test_agent_is_given_an_attached_table_as_a_table(app, model):
    app.apply_crew()
    files = {"attachments": ("terms.docx", build_docx(lambda document: add_table(document, TERMS)))}

    app.wait_until_finished_or_blocked(
        app.post("crews/support/tasks/", data={"message": "See this.", "to": "general"}, files=files)
    )

    assert all(row in model.get_requests("general")[0].text for row in TERMS_TABLE.split("\n"))
