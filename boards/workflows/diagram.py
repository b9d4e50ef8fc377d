"""Lays out a workflow as a left-to-right graph, with each stage one column after its last predecessor."""

from collections import Counter
from dataclasses import dataclass
from uuid import UUID

from boards.workflows.progress import WorkflowProgress
from crews.config.crew_config import CrewConfig
from crews.config.schema.workflows import StageSpec

_NODE_WIDTH = 148
_NODE_HEIGHT = 54
_COLUMN_GAP = 40
_ROW_GAP = 22
_MARGIN = 22


@dataclass(frozen=True)
class DiagramNode:
    name: str
    assignees: str
    description: str
    x: int
    y: int
    state: str | None  # None unless the diagram is of a task
    task_id: UUID | None
    width = _NODE_WIDTH
    height = _NODE_HEIGHT


@dataclass(frozen=True)
class Diagram:
    key: str
    name: str
    nodes: list[DiagramNode]
    dependency_paths: list[str]  # SVG paths
    review_paths: list[str]  # SVG paths from each review to the stage that it reviews
    width: int
    height: int


def build_workflow_diagram(config: CrewConfig, key: str, progress: WorkflowProgress | None = None) -> Diagram:
    """Return the diagram of the workflow `key` in `config`, with each stage's state if `progress` is given."""
    graph = config.graphs[key]
    columns = dict[str, int]()
    row_counts = Counter[int]()
    nodes = {}
    for name in graph.order:
        columns[name] = max((columns[predecessor] + 1 for predecessor in graph.predecessors[name]), default=0)
    for name, stage in graph.stages.items():
        x, y = columns[name] * (_NODE_WIDTH + _COLUMN_GAP), row_counts[columns[name]] * (_NODE_HEIGHT + _ROW_GAP)
        row_counts[columns[name]] += 1
        stage_tasks = progress.tasks_by_stage.get(name) if progress else None
        state = progress.get_stage_state(name) if progress else None
        task_id = stage_tasks[-1].pk if stage_tasks else None
        nodes[name] = DiagramNode(
            name,
            _describe_stage_assignees(config, stage),
            _describe_stage_dependencies(stage, graph.predecessors[name]),
            x + _MARGIN,
            y + _MARGIN,
            state,
            task_id,
        )
    dependency_paths = [
        _build_dependency_path(nodes[predecessor], nodes[name])
        for name in nodes
        for predecessor in graph.predecessors[name]
    ]
    review_paths = [
        _build_review_path(nodes[name], nodes[stage.reviews]) for name, stage in graph.stages.items() if stage.reviews
    ]
    width = max(node.x for node in nodes.values()) + _NODE_WIDTH + _MARGIN
    height = max(node.y for node in nodes.values()) + _NODE_HEIGHT + _MARGIN
    return Diagram(
        key, config.get_display_name(key), list(nodes.values()), dependency_paths, review_paths, width, height
    )


def _describe_stage_assignees(config: CrewConfig, stage: StageSpec) -> str:
    agents = [stage.agent] if stage.agent else [seat.agent for seat in stage.agents or ()]
    return stage.tool or ", ".join(map(config.get_display_name, agents)) or "Chosen as it starts"


def _describe_stage_dependencies(stage: StageSpec, predecessors: list[str]) -> str:
    """Return a text alternative for the arrows between `stage` and its `predecessors`."""
    conjunction = " or " if stage.join == "any" else " and "
    sentences = [f"After {conjunction.join(predecessors)}." if predecessors else "Starts at once."]
    if stage.when:
        sentences.append(f"Only when {stage.when}.")
    if stage.reviews:
        sentences.append(f"Reviews {stage.reviews}, for up to {stage.max_rounds} rounds.")
    return " ".join(sentences)


def _build_dependency_path(source: DiagramNode, target: DiagramNode) -> str:
    """Return the SVG path of an arrow from `source` to `target`."""
    x, y = source.x + _NODE_WIDTH, source.y + _NODE_HEIGHT // 2
    end_x, end_y = target.x - 3, target.y + _NODE_HEIGHT // 2
    path = f"M{x} {y}"
    bend = _COLUMN_GAP // 2
    if target.x - x > _COLUMN_GAP:  # the arrow crosses other columns, so it runs in the gap below its row
        gap_y = source.y + _NODE_HEIGHT + _ROW_GAP // 2
        path += f"C{x + bend} {y} {x + bend} {gap_y} {x + _COLUMN_GAP} {gap_y}H{target.x - _COLUMN_GAP}"
        x, y = target.x - _COLUMN_GAP, gap_y
    return f"{path}C{x + bend} {y} {end_x - bend} {end_y} {end_x} {end_y}m-4 -4l4 4l-4 4"


def _build_review_path(review: DiagramNode, work: DiagramNode) -> str:
    x, end_x = review.x + _NODE_WIDTH // 2, work.x + _NODE_WIDTH // 2
    return f"M{x} {review.y}v-7q0 -7 -7 -7H{end_x + 7}q-7 0 -7 7V{work.y - 2}"
