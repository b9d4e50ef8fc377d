"""Builds spreadsheet files for tests."""

import io

from openpyxl import Workbook


def build_workbook(sheets, format_last_sheet=None):
    """Return an .xlsx file. `sheets` maps each sheet's name to its rows."""
    workbook = Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if format_last_sheet:
        format_last_sheet(workbook.worksheets[-1])
    workbook.save(content := io.BytesIO())
    return content.getvalue()
