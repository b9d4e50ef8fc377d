"""The reader for Word documents, which are converted to HTML."""

import io
import posixpath
import re
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

import mammoth
from lxml import etree  # type: ignore[import-untyped]

from crews.knowledge.formats.markup import read_markup
from crews.knowledge.sections import DocumentErrorCode, Outline, UnreadableDocumentError, collapse_whitespace

type Parts = dict[str, bytes]  # the XML files of a .docx archive, by path

_DOCUMENT_PATH = "word/document.xml"
_RELATIONSHIPS_PATH = "word/_rels/document.xml.rels"
_SIMPLE_FIELD = re.compile(rb"""</?w:fldSimple(?:"[^"]*"|[^">])*>""")
_SKIPPED_CELLS = re.compile(rb'<w:gridBefore w:val="(\d{1,2})"\s*/>.*?</w:trPr>', re.DOTALL)
_PAGE_NUMBER = re.compile(r"\W*(?:page )?\d{0,3}(?: ?(?:of|/) ?\d{1,3})?\W*", re.IGNORECASE)
_MARGIN_TITLES = {"header": "Page header", "footer": "Page footer"}


def read_word(content: bytes, outline: Outline) -> None:
    """Add the body, headers and footers of the .docx file in `content` to `outline`."""
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        if "EncryptedPackage".encode("utf-16-le") in content:
            raise UnreadableDocumentError(
                DocumentErrorCode.ENCRYPTED, "it is protected by a password; save a copy without one"
            )
        raise UnreadableDocumentError(DocumentErrorCode.UNSUPPORTED, "it is in the format of Word 97; save it as .docx")
    parts = _read_parts(content)
    html, picture_count = _convert_to_html(parts)
    read_markup(_inline_notes(html), outline)
    for kind, title in _MARGIN_TITLES.items():
        blocks = [block for path in _find_margin_paths(parts, kind) for block in _read_margin(parts, path)]
        if blocks := [block for block in dict.fromkeys(blocks) if not _PAGE_NUMBER.fullmatch(block)]:
            outline.add_heading(0, title)
            for block in blocks:
                outline.add_block(block)
    if picture_count:
        outline.warnings.append(f"Its pictures were not read: it has {picture_count}.")


def _read_parts(content: bytes) -> Parts:
    """Unpack `content`, and rewrite the markup that Mammoth would drop.

    That is a simple field with its value, such as a date, and the blank cells that a table's row skips at its start.
    """

    def add_blank_cells(row_properties: re.Match[bytes]) -> bytes:
        return row_properties[0] + b"<w:tc><w:p/></w:tc>" * int(row_properties[1])

    with ZipFile(io.BytesIO(content)) as archive:
        paths = [path for path in archive.namelist() if path.endswith((".xml", ".rels"))]
        return {path: _SKIPPED_CELLS.sub(add_blank_cells, _SIMPLE_FIELD.sub(b"", archive.read(path))) for path in paths}


def _convert_to_html(parts: Parts) -> tuple[str, int]:
    """Return the HTML, and the number of pictures that it omits."""
    pictures: list[object] = []

    def omit_picture(picture: object) -> list[object]:
        pictures.append(picture)
        return []

    file = io.BytesIO()
    with ZipFile(file, "w") as archive:
        for path, part in parts.items():
            archive.writestr(path, part)
    return mammoth.convert_to_html(file, convert_image=omit_picture).value, len(pictures)


def _inline_notes(html: str) -> str:
    """Move each footnote and endnote to its reference. At the end, it would be a passage under an unrelated heading."""
    if not re.search(r'<li id="(?:foot|end)note-', html):
        return html
    page = etree.fromstring(html.encode(), etree.HTMLParser(encoding="utf-8", huge_tree=True))
    notes = {f"#{item.get('id')}": item for item in page.iterfind(".//li[@id]")}
    for link in page.findall(".//sup/a[@href]"):
        if (note := notes.get(link.get("href"))) is not None:
            text = collapse_whitespace(" ".join("".join(child.itertext()) for child in note)).removesuffix("↑").strip()
            link.clear(keep_tail=True)
            link.text = f" [Note: {text}]"
    for note in notes.values():
        note.clear()
    return str(etree.tostring(page, method="html", encoding="unicode"))


def _parse_xml(part: bytes) -> Any:
    return etree.fromstring(part, etree.XMLParser(resolve_entities=False, huge_tree=True))


def _find_margin_paths(parts: Parts, kind: str) -> Iterator[str]:
    """Yield the paths of the headers or footers that Word displays. A file also keeps those that are switched off."""
    relationships_path = next((path for path in parts if re.fullmatch(r"word/_rels/document\d*\.xml\.rels", path)), "")
    if not relationships_path:
        return
    targets = {
        relationship.get("Id"): relationship.get("Target", "") for relationship in _parse_xml(parts[relationships_path])
    }
    document = _parse_xml(parts[relationships_path.replace("_rels/", "").removesuffix(".rels")])
    displayed_types = {
        "default": True,
        "first": _is_setting_enabled(document, "titlePg"),
        "even": _is_setting_enabled(_parse_xml(parts.get("word/settings.xml", b"<settings/>")), "evenAndOddHeaders"),
    }
    for reference in document.iter(f"{{*}}{kind}Reference"):
        attributes = {etree.QName(name).localname: value for name, value in reference.items()}
        path = posixpath.join("word", targets.get(attributes.get("id"), "")).lstrip("/")
        if displayed_types.get(attributes.get("type", "default")) and path in parts:
            yield path


def _is_setting_enabled(root: Any, setting: str) -> bool:
    return any({"0", "false", "off"}.isdisjoint(element.values()) for element in root.iter(f"{{*}}{setting}"))


def _read_margin(parts: Parts, path: str) -> list[str]:
    """Return the blocks of one header or footer. Mammoth reads only a body, so it is converted as a document's body."""
    body = _parse_xml(parts[path])
    namespace = etree.QName(body).namespace
    body.tag = f"{{{namespace}}}body"
    document = etree.Element(f"{{{namespace}}}document")
    document.append(body)
    margin_parts: Parts = {name: parts[name] for name in ("[Content_Types].xml", "word/numbering.xml") if name in parts}
    margin_parts[_DOCUMENT_PATH] = etree.tostring(document)
    if relationships := parts.get(f"word/_rels/{posixpath.basename(path)}.rels"):
        margin_parts[_RELATIONSHIPS_PATH] = relationships
    outline = Outline()
    read_markup(_convert_to_html(margin_parts)[0], outline)
    return [block for section in outline.sections for block in section.blocks]
