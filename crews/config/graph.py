"""The dependency graph of a workflow's stages."""

from graphlib import TopologicalSorter
from itertools import pairwise

from crews.config.schema.workflows import WorkflowSpec


def get_predecessors(workflow: WorkflowSpec) -> dict[str, list[str]]:
    """Return the `after` list of each stage of `workflow`, which defaults to the previous stage."""
    names = list(workflow.stages)
    defaults = {name: [previous] for previous, name in pairwise(names)}
    return {
        name: defaults.get(name, []) if stage.after is None else stage.after for name, stage in workflow.stages.items()
    }


def compute_ancestors(edges: dict[str, list[str]]) -> dict[str, set[str]]:
    """Return the transitive predecessors of each node of `edges`, in topological order, or raise `CycleError`."""
    ancestors: dict[str, set[str]] = {}
    for name in TopologicalSorter(edges).static_order():
        ancestors[name] = set(edges[name]).union(*(ancestors[ancestor] for ancestor in edges[name]))
    return ancestors


class WorkflowGraph:
    def __init__(self, workflow: WorkflowSpec) -> None:
        self.stages = workflow.stages
        self.predecessors = get_predecessors(workflow)
        self.ancestors = compute_ancestors(self.predecessors)  # direct and indirect
        # By stage: the stages that must finish first because of a review, in addition to those in `after`.
        self.review_dependencies: dict[str, set[str]] = {name: set() for name in self.stages}
        self.review_loops: dict[str, set[str]] = {}  # by review: the stages that run again if it rejects the work
        self.order = self._add_review_dependencies()
        self.answer_stages = self._find_answer_stages()

    def _add_review_dependencies(self) -> list[str]:
        """Fill `review_dependencies` and `review_loops`, and return the stages in topological order.

        A stage that depends on reviewed work either belongs to the review's loop or waits for its verdict.
        """
        ancestors = {name: set(ancestor) for name, ancestor in self.ancestors.items()}
        reviews = {name: reviewed_stage for name in self.ancestors if (reviewed_stage := self.stages[name].reviews)}
        for review, reviewed_stage in reviews.items():
            for name in self.stages:
                if reviewed_stage in ancestors[name] and name != review and name not in ancestors[review]:
                    self.review_dependencies[name].add(review)
                    if review not in ancestors[name]:
                        ancestors[name] |= {review, *ancestors[review]}
        dependencies = {name: [*self.predecessors[name], *self.review_dependencies[name]] for name in self.stages}
        order = list(TopologicalSorter(dependencies).static_order())
        for review, reviewed_stage in reviews.items():
            loop_stages = {
                name for name in ancestors[review] if name == reviewed_stage or reviewed_stage in ancestors[name]
            }
            self.review_dependencies[review] |= loop_stages
            self.review_loops[review] = {*loop_stages, review}
        return order

    def get_source_stage(self, name: str) -> str:
        """Return the stage that produces the result of the stage `name`: for a review, that is the reviewed stage."""
        while reviewed := self.stages[name].reviews:
            name = reviewed
        return name

    def list_context_stages(self, name: str) -> list[str]:
        """Return the stages whose results the stage `name` receives, in the file's order."""
        stage = self.stages[name]
        context_names = self.ancestors[name] if stage.context is None else stage.context
        sources = {self.get_source_stage(ancestor) for ancestor in [*context_names, *filter(None, [stage.reviews])]}
        return [ancestor for ancestor in self.stages if ancestor in sources]

    def _find_answer_stages(self) -> set[str]:
        """Return the stages that may give the answer: the last, and any that is last if the later ones are skipped."""
        always_runs: dict[str, bool] = {}
        for name in self.order:
            stage = self.stages[name]
            predecessors = self.predecessors[name]
            is_reached = not predecessors or any(map(always_runs.get, predecessors))
            always_runs[name] = stage.when is None and is_reached and (not stage.reviews or always_runs[stage.reviews])
        answer_stages = set()
        may_skip_ahead = any(stage.join == "any" for stage in self.stages.values())
        for name in reversed(self.stages):
            answer_stages.add(self.get_source_stage(name))
            if always_runs[name] and not may_skip_ahead:
                break
        return answer_stages
