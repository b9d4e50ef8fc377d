"""Keeping YAML comments by key path, so that they survive a save from a form or REST."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from crews.config.document.source_map import YAML_TAG_PREFIX, Comment, Comments, KeyPath

_COMMENT = re.compile(r"(?<!\S)#[^\r\n\x85\u2028\u2029]*")
_BLOCK_HEADER = re.compile(r"[|>][^\r\n]*")  # part of a block scalar, but a comment may follow it on the line


class _SourceLayout:
    """The offset of each key and list item in a YAML text, and the range of each scalar."""

    def __init__(self, root: Node) -> None:
        self.key_offsets: list[tuple[int, KeyPath]] = []
        self.scalar_ranges: list[tuple[int, int]] = []
        self._seen: set[int] = set()
        self._visit_node(root, ())

    def _visit_node(self, node: Node, path: KeyPath) -> None:
        if id(node) in self._seen:  # an alias
            return
        self._seen.add(id(node))
        if isinstance(node, ScalarNode):
            self.scalar_ranges.append((node.start_mark.index, node.end_mark.index))
            return
        for index, child in enumerate(node.value):
            key_node, value = child if isinstance(node, MappingNode) else (child, child)
            child_path = (*path, key_node.value if isinstance(node, MappingNode) else index)
            if id(key_node) not in self._seen and key_node.tag != f"{YAML_TAG_PREFIX}merge":
                self.key_offsets.append((key_node.start_mark.index, child_path))
            self._visit_node(key_node, child_path)
            self._visit_node(value, child_path)


def extract_comments(text: str, root: Node) -> Comments:
    """Return the comments in `text`, whose parsed tree is `root`, by the path of the key or item that they describe."""
    layout = _SourceLayout(root)
    above = dict[KeyPath, list[str]]()
    inline = dict[KeyPath, list[str]]()
    starts = [start for start, _ in layout.key_offsets]
    paths = [path for _, path in layout.key_offsets]
    for match in _find_comments_outside_scalars(layout.scalar_ranges, text):
        line_start = _find_line_start(text, match.start())
        first_index, next_index = bisect_left(starts, line_start), bisect_left(starts, match.start())
        if next_index and text[line_start : match.start()].strip():
            inline.setdefault(paths[min(first_index, next_index - 1)], []).append(match[0].rstrip())
        else:
            above.setdefault(paths[next_index] if next_index < len(paths) else (), []).append(match[0].rstrip())
    return {path: Comment("\n".join(above.get(path, ())), " ".join(inline.get(path, ()))) for path in above | inline}


def _find_comments_outside_scalars(scalars: list[tuple[int, int]], text: str) -> Iterator[re.Match[str]]:
    position = 0
    for start, end in [*scalars, (len(text), len(text))]:
        header = _BLOCK_HEADER.match(text, start)
        yield from _COMMENT.finditer(text, position, header.end() if header else start)
        position = end


def _find_line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def insert_comments(text: str, comments: Comments) -> str:
    """Return `text` with `comments` inserted. It must come from `dump_yaml`, where only `|` blocks span lines."""
    insertions = [(len(text), f"{comments[()].above}\n")] if () in comments else []
    for start, path in _SourceLayout(YAML(typ="safe", pure=True).compose(text)).key_offsets:
        above, inline = comments.get(path, Comment())
        line_start = _find_line_start(text, start)
        indent = " " * (start - line_start - len(text[line_start:start].lstrip()))
        insertions += [(line_start, f"{indent}{comment_line}\n") for comment_line in above.splitlines()]
        if inline:
            insertions.append((text.index("\n", start), f"  {inline}"))
    pieces = []
    position = 0
    for offset, inserted_text in sorted(insertions, key=lambda insertion: insertion[0]):
        pieces += [text[position:offset], inserted_text]
        position = offset
    return "".join([*pieces, text[position:]])


def remap_comments(comments: Comments, before: Any, after: Any) -> Comments:
    """Convert the paths of `comments` from the data `before` to `after`, dropping those whose setting was removed."""
    remapped = ((_remap_path(path, before, after), comment) for path, comment in comments.items())
    return {path: comment for path, comment in remapped if path is not None}


def _remap_path(path: KeyPath, before: Any, after: Any) -> KeyPath | None:
    """Return the path in `after` of the value at `path` in `before`, or None if that value was removed."""
    if not path:
        return ()
    old_key = new_key = path[0]
    if isinstance(before, list) and isinstance(after, list) and isinstance(old_key, int):
        if after[old_key : old_key + 1] != [before[old_key]] and before[old_key] in after:
            new_key = after.index(before[old_key])
        elif old_key >= len(after) or (after[old_key] != before[old_key] and after[old_key] in before):
            return None  # the item was removed, not edited
    elif not (isinstance(before, dict) and isinstance(after, dict) and old_key in before and old_key in after):
        return None
    rest = _remap_path(path[1:], before[old_key], after[new_key])
    return None if rest is None else (new_key, *rest)
