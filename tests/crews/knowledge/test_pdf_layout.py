import io

import pytest
from fpdf import FPDF
from pypdfium2 import PdfDocument, PdfMatrix

from tests.crews.knowledge.test_extraction import parse_blocks

PRICES = [("Plan", "Monthly", "Yearly"), ("Team", "", "200"), ("Solo", "5", ""), ("", "7", "70")]
PRICES_TABLE = "| Plan | Monthly | Yearly |\n| Team |  | 200 |\n| Solo | 5 |  |\n|  | 7 | 70 |"


def build_glyph_pdf(*text_runs):
    """Draw each `(x, y, glyphs)` from left to right. The font maps codes to any text, so no font file is needed."""
    codes = {glyph: code for code, glyph in enumerate(sorted({glyph for *_, run in text_runs for glyph in run}), 65)}
    pairs = "".join(f"<{code:02x}> <{glyph.encode('utf-16-be').hex()}>\n" for glyph, code in codes.items())
    cmap = f"begincmap 1 begincodespacerange <00> <ff> endcodespacerange {len(codes)} beginbfchar\n{pairs}endbfchar"
    commands = "".join(
        f"BT /F 12 Tf {x} {y} Td <{bytes(codes[glyph] for glyph in run).hex()}> Tj ET\n" for x, y, run in text_runs
    )
    return f"""%PDF-1.4
1 0 obj <</Type /Catalog /Pages 2 0 R>> endobj
2 0 obj <</Type /Pages /Kids [3 0 R] /Count 1>> endobj
3 0 obj <</Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Contents 4 0 R /Resources <</Font <</F 5 0 R>> >> >> endobj
4 0 obj <</Length {len(commands)}>> stream\n{commands}\nendstream endobj
5 0 obj <</Type /Font /Subtype /Type1 /BaseFont /Courier /ToUnicode 6 0 R>> endobj
6 0 obj <</Length {len(cmap)}>> stream\n{cmap}\nendstream endobj
trailer <</Root 1 0 R>>
""".encode()


def reverse_text(text):
    return text[::-1]


def create_document():
    document = FPDF()
    document.set_font("helvetica")
    document.add_page()
    return document


def add_table(document, rows, **options):
    with document.table(rows, **options):
        pass


@pytest.mark.parametrize(
    ("glyphs", "expected"),
    [
        (reverse_text("يمكنك إرجاع المنتج."), "يمكنك إرجاع المنتج."),
        (f"{reverse_text('يوما')} 30 {reverse_text('بعد')}", "بعد 30 يوما"),
        (f"{reverse_text('يوم')} 20-10 {reverse_text('من')}", "من 10-20 يوم"),
        (f"%15 {reverse_text('بنسبة')} AB-123 {reverse_text('الطلب')}", "الطلب AB-123 بنسبة 15%"),
        ([*reverse_text("يمكن"), " ", "لا"], "لا يمكن"),
        ([*reverse_text("يمكن"), " ", "\ufefb"], "لا يمكن"),
        ([*reverse_text("يصل"), " ", "لم"], "لم يصل"),
        (reverse_text("\ufee3\ufeae\ufea3\ufe92\ufe8e \ufe91\ufeda"), "مرحبا بك"),
        (f".19.90 {reverse_text('עולה')} iPhone 15 Pro {reverse_text('מכשיר')}", "מכשיר iPhone 15 Pro עולה 19.90."),
        (f"({reverse_text('ימים')} 10-20) {reverse_text('משלוח')}", "משלוח (10-20 ימים)"),
        (f"The words {reverse_text('שלום עולם')} are Hebrew.", "The words שלום עולם are Hebrew."),
    ],
)
def test_right_to_left_text_is_read_in_logical_order(glyphs, expected):
    assert parse_blocks("pdf", build_glyph_pdf((50, 700, glyphs))) == [expected]


def test_right_to_left_table_starts_with_its_rightmost_column():
    cells = [
        (50, 700, "שנתי"),
        (150, 700, "חודשי"),
        (250, 700, "תוכנית"),
        (50, 680, reverse_text("200")),
        (250, 680, "צוות"),
    ]

    content = build_glyph_pdf(*((x, y, reverse_text(text)) for x, y, text in cells))

    assert parse_blocks("pdf", content) == ["| תוכנית | חודשי | שנתי |\n| צוות |  | 200 |"]


@pytest.mark.parametrize("borders", ["ALL", "INTERNAL", "MINIMAL", "HORIZONTAL_LINES", "NONE"])
@pytest.mark.parametrize("alignment", ["LEFT", "CENTER", "RIGHT"])
def test_values_keep_their_columns_beside_blank_cells(borders, alignment):
    document = create_document()
    document.multi_cell(0, 8, "These are the prices of our plans, in dollars and with all taxes.", new_x="LMARGIN")
    add_table(document, PRICES, borders_layout=borders, text_align=alignment)
    document.multi_cell(0, 8, "Ask us.")

    assert parse_blocks("pdf", bytes(document.output()))[1:] == [PRICES_TABLE, "Ask us."]


def test_table_on_a_rotated_page_is_read():
    add_table(document := create_document(), PRICES)
    rotated = PdfDocument(bytes(document.output()))
    page = rotated[0]
    for page_object in list(page.get_objects()):
        page_object.transform(PdfMatrix().rotate(90, ccw=True).translate(842, 0))
    page.set_mediabox(0, 0, 842, 595)
    page.set_rotation(90)
    page.gen_content()
    rotated.save(content := io.BytesIO())

    assert parse_blocks("pdf", content.getvalue()) == [PRICES_TABLE]


def test_items_in_a_ruled_body_with_no_lines_between_them_are_separate_rows():
    add_table(document := create_document(), PRICES, borders_layout="NO_HORIZONTAL_LINES")

    assert parse_blocks("pdf", bytes(document.output())) == [PRICES_TABLE]


def test_ruled_table_keeps_wrapped_and_merged_cells():
    document = create_document()
    with document.table(first_row_as_headings=False) as table:
        table.row(["Plan", "Term", "Price"])
        row = table.row()
        row.cell("Team", rowspan=2)
        row.cell("One\nmonth")
        row.cell("20")
        table.row(["Year", "200"])

    assert parse_blocks("pdf", bytes(document.output())) == [
        "| Plan | Term | Price |\n| Team | One month | 20 |\n| Team | Year | 200 |"
    ]


@pytest.mark.parametrize("borders", ["ALL", "NONE"])
def test_table_that_continues_on_the_next_page_keeps_its_header_and_columns(borders):
    document = create_document()
    rows = [PRICES[0], *((f"P{index}", "", "200") for index in range(50))]
    add_table(document, rows, borders_layout=borders, first_row_as_headings=False, text_align="LEFT")

    first_page, second_page = (block.split("\n") for block in parse_blocks("pdf", bytes(document.output())))

    assert first_page[0] == second_page[0] == "| Plan | Monthly | Yearly |"
    assert first_page[1:] + second_page[1:] == [f"| P{index} |  | 200 |" for index in range(50)]


def test_two_columns_of_prose_and_a_numbered_list_are_not_tables():
    left = [(50, 700 - 14 * index, f"left text of line {index}") for index in range(4)]
    right = [(300, 700 - 14 * index, f"right text of line {index}") for index in range(4)]
    items = [(50, 500, "1."), (90, 500, "Pay"), (50, 486, "2."), (90, 486, "Wait")]

    assert parse_blocks("pdf", build_glyph_pdf(*left, *right, *items)) == [
        "\n".join([*(text for *_, text in left + right), "1. Pay", "2. Wait"])
    ]


def test_stretched_spaces_of_justified_text_are_not_columns():
    lines = ["we can fix any old bug", "if you ask our own lab"]
    runs = [(50 + 36 * x, 700 - 14 * y, word) for y, line in enumerate(lines) for x, word in enumerate(line.split())]

    assert parse_blocks("pdf", build_glyph_pdf(*((x + 7.2 * (3 - len(word)), y, word) for x, y, word in runs))) == [
        "\n".join(lines)
    ]
