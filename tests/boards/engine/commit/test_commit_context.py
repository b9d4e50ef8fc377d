"""Rows from a plain query have no unit of work, and say so."""

from uuid import uuid7

import pytest

from boards.cards.models.board import Board
from boards.cards.models.commit_context import ContextNotLoadedError
from boards.cards.models.task import Task
from boards.cards.models.tree import TaskTree


@pytest.mark.parametrize("attribute", ["tree", "steps", "board", "latest_config"])
def test_task_without_a_tree_names_its_loader(attribute):
    task = Task(id=uuid7())

    with pytest.raises(ContextNotLoadedError, match=rf"Task {task.pk} was loaded without .* load_task\(\)"):
        getattr(task, attribute)


def test_task_whose_tree_has_no_board_cannot_be_changed():
    task = Task(id=uuid7())
    TaskTree(task).add_task(task)

    with pytest.raises(ContextNotLoadedError, match="without its board"):
        task.mark_dirty()


@pytest.mark.parametrize("attribute", ["context", "now", "runtime_config"])
def test_board_without_a_context_names_its_loader(attribute):
    with pytest.raises(ContextNotLoadedError, match=r"Board 7 was loaded without its CommitContext.* load_board\(\)"):
        getattr(Board(crew_id=7), attribute)
