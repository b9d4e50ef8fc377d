"""Renders tasks as the board's tiles, and caches each tile until its task changes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from uuid import UUID

from django.template.loader import get_template

from boards.cards.choices import SubtaskRole, TaskStatus
from boards.cards.models.board import Board
from boards.cards.models.task import Task
from boards.cards.selectors import QueueInspector
from boards.cards.values import Reason
from boards.kanban.labels import build_excerpt, get_badge, select_for_excerpts
from crews.accounts.selectors import UserEmailSet
from crews.config.models import get_crew_config

_MAX_LISTED_CHILDREN = 12


@dataclass(frozen=True)
class ChildTaskSummary:
    pk: UUID
    number: int
    status: str
    name: str


@dataclass
class Tile:
    task: Task
    children: list[ChildTaskSummary]
    render_key: tuple[int, Reason | None] | None = None
    html: str = ""


class TileCache:
    def __init__(self, for_staff: bool) -> None:
        self._for_staff = for_staff
        self._tiles_by_id: dict[UUID, Tile] = {}

    def render_tiles(self, board: Board, revisions: Mapping[UUID, int]) -> dict[UUID, Tile]:
        """Return a tile for each task id in `revisions`, reloading only those whose revision has changed."""
        unchanged = {pk: tile for pk, tile in self._tiles_by_id.items() if tile.task.revision == revisions.get(pk)}
        self._tiles_by_id = unchanged | self._load_tiles([pk for pk in revisions if pk not in unchanged])
        queues = QueueInspector(board)
        for tile in self._tiles_by_id.values():
            reason = queues.get_wait_reason(tile.task) if self._for_staff else None
            render_key = (board.runtime_config.crew.config_revision, reason)
            if tile.render_key != render_key:
                tile.html = self._render_tile(board, tile, reason)
                tile.render_key = render_key
        return self._tiles_by_id

    def _load_tiles(self, task_ids: list[UUID]) -> dict[UUID, Tile]:
        tasks = select_for_excerpts(Task.objects.all()).in_bulk(task_ids)
        children: defaultdict[UUID | None, list[ChildTaskSummary]] = defaultdict(list)
        if self._for_staff and (parents := [pk for pk, task in tasks.items() if task.run.has_children]):
            rows = Task.objects.filter(root__in=parents, parent__in=parents).order_by("number")
            fields = ("parent", "pk", "number", "status", "agent", "version", "request__subtask_spec")
            for parent, pk, number, status, agent, version, spec in rows.values_list(*fields):
                if spec.role == SubtaskRole.SUGGESTION:
                    continue
                name = spec.stage or (
                    get_crew_config(version).get_display_name(agent) if agent else spec.role.capitalize()
                )
                children[parent].append(ChildTaskSummary(pk, number, status, name))
        return {pk: Tile(task, children[pk]) for pk, task in tasks.items()}

    def _render_tile(self, board: Board, tile: Tile, reason: Reason | None) -> str:
        task = tile.task
        redactor = board.runtime_config.get_redactor(task.config) if self._for_staff else None
        context = {"task": task, "excerpt": build_excerpt(task, redactor), "status_text": task.progress}
        if redactor:
            context |= {
                "for_staff": True,
                "badge": get_badge(task),
                "reason": reason,
                "status_text": redactor.keep_addresses(UserEmailSet()).redact_text(reason.message)
                if reason
                else task.progress,
                "children": tile.children[:_MAX_LISTED_CHILDREN],
                "child_count": len(tile.children),
                "subtask_progress": _count_subtask_progress(tile),
            }
        return get_template("kanban/tile.html").render(context)


def _count_subtask_progress(tile: Tile) -> tuple[int, int]:
    """Return the done and total counts. A workflow counts stages, since an unstarted stage has no subtask yet."""
    task = tile.task
    if workflow := task.config.spec.workflows.get(task.agent or ""):
        return len(task.run.done), len(workflow.stages) - len(task.run.skipped)
    return sum(child.status == TaskStatus.RESOLVED for child in tile.children), len(tile.children)
