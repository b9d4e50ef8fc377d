"""Three-way merge of concurrent edits to a crew file."""

from typing import Any

from crews.common.exceptions import ApplicationError
from crews.config.diff import ABSENT, is_reordered, is_same_json
from crews.config.document import Document, KeyPath, build_json_document, format_key_path
from crews.config.document.comments import remap_comments
from crews.config.models import CrewVersion
from crews.config.selectors import get_crew_version
from crews.providers.messages import Json


def merge_documents(base: Json, mine: Json, theirs: Json) -> tuple[Json, list[str]]:
    """Return the merge of `mine` and `theirs`, and the paths that conflict. In a conflict, `mine` wins."""
    conflicts: list[KeyPath] = []
    return _merge_values((), base, mine, theirs, conflicts), [format_key_path(path) for path in conflicts]


def rebase_document(edited: Document, based_on: int, current: CrewVersion, overruling: int | None = None) -> Document:
    """Merge `edited`, an edit of version `based_on`, with `current`. Raise `ApplicationError` on a conflict.

    `overruling` is the number of a version whose conflicting changes the author has seen and chosen to replace.
    """
    if based_on == 0:
        raise ApplicationError(f"There is already a crew “{current.crew.slug}”. Choose another id.")
    base = get_crew_version(current.crew, based_on)
    merged, conflicts = merge_documents(base.document, edited.data, current.document)
    if conflicts and overruling != current.number:
        raise ApplicationError(
            f"Nothing was saved: since version {based_on}, someone else has also changed {', '.join(conflicts[:10])}. "
            f"The latest is version {current.number}, by {current.author}."
        )
    document = build_json_document(merged)
    if edited.comments is not None:
        base_comments, current_comments = (
            remap_comments(version.comments_by_path, version.document, merged) for version in (base, current)
        )
        edited_comments = remap_comments(edited.comments, edited.data, merged)
        document.comments = {}
        for path in current_comments | edited_comments:
            is_unedited = edited_comments.get(path) == base_comments.get(path)
            if comment := (current_comments if is_unedited else edited_comments).get(path):
                document.comments[path] = comment
    return document


def _merge_values(path: KeyPath, base: Any, mine: Any, theirs: Any, conflicts: list[KeyPath]) -> Any:
    if is_same_json(mine, base) or is_same_json(mine, theirs):
        return theirs
    if is_same_json(theirs, base):
        return mine
    if isinstance(mine, dict) and isinstance(theirs, dict) and (isinstance(base, dict) or _is_new_section(path, base)):
        base = base if isinstance(base, dict) else {}
        keys = mine | theirs if is_reordered(base, mine) or list(theirs) == list(base) else theirs | mine
        merged = {
            key: _merge_values(
                (*path, key), base.get(key, ABSENT), mine.get(key, ABSENT), theirs.get(key, ABSENT), conflicts
            )
            for key in keys
        }
        return {key: value for key, value in merged.items() if value is not ABSENT}
    if path == ("routing", "rules"):
        base_rules = base if isinstance(base, list) else []
        if all(isinstance(side, list) and side[: len(base_rules)] == base_rules for side in (mine, theirs)):
            return theirs + [rule for rule in mine[len(base_rules) :] if rule not in theirs]  # both only appended
    conflicts.append(path)
    return mine


def _is_new_section(path: KeyPath, base: Any) -> bool:
    """Return whether `path` is a top-level section that `base` lacks.

    Two new sections can be merged, but two new entries with the same name conflict.
    """
    return len(path) == 1 and base in (ABSENT, None)
