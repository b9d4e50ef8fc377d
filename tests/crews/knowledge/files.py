"""Sample documents, and builders for PDF and Word files."""

import io

import docx
from fpdf import FPDF
from PIL import Image

PRICING = b"""# Pricing

## Plans

The Team plan costs 20 dollars for each seat.

## Refunds

We give your money back within 30 days of a purchase.
"""

FILLED_FORM = b"""%PDF-1.4
1 0 obj <</Type /Catalog /Pages 2 0 R /AcroForm <</Fields [4 0 R]>> >> endobj
2 0 obj <</Type /Pages /Kids [3 0 R] /Count 1>> endobj
3 0 obj <</Type /Page /Parent 2 0 R /MediaBox [0 0 200 200] /Annots [4 0 R]>> endobj
4 0 obj <</Subtype /Widget /FT /Tx /T (amount) /V (450 EUR) /F 4 /DA (/Helv 12 Tf) /Rect [10 10 190 40]>> endobj
trailer <</Root 1 0 R>>
"""


def build_pdf(*pages, password=None):
    """Return a PDF of `pages`, each of which is its text, a (bookmark, text) pair, or None for an image."""
    document = FPDF()
    document.set_font("helvetica")
    if password is not None:
        document.set_encryption("owner", password)
    for page in pages:
        document.add_page()
        if page is None:
            document.image(Image.new("L", (40, 40)))
            continue
        if isinstance(page, tuple):
            document.start_section(page[0])
        document.multi_cell(0, 8, "\n".join(page) if isinstance(page, tuple) else page)
    return bytes(document.output())


def build_docx(write_content):
    document = docx.Document()
    write_content(document)
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()
