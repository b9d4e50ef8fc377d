"""Reconciling a worker's executions with the stored tasks, which other processes and people also change."""

from collections.abc import Iterable

from boards.cards.models.board import Board
from boards.cards.models.task import Task
from boards.cards.transitions import lifecycle
from boards.engine.commit.task_cache import TaskCache, get_dirty_tasks
from boards.engine.commit.worker_state import WorkerState
from boards.engine.execution.next_operation import requeue_task
from boards.engine.operations import WriteToolOperation


def reconcile_executions(board: Board, task_cache: TaskCache, worker_state: WorkerState) -> None:
    """Drop the executions whose tasks were taken, paused or deleted, and requeue leased tasks with no execution.

    While the board's config revision and preemption count are those of this worker's last commit, only the tasks that
    this commit changed are checked.
    """
    tasks = {task.pk: task for task in get_dirty_tasks(board) if task.pk in worker_state.executions}
    config_revision, preemption_count = worker_state.reconciled_versions.get(board.crew_id, (None, None))
    must_check_all = worker_state.is_stopping or config_revision != board.state.config_revision
    if must_check_all or preemption_count != board.state.preemption_count:
        local_tokens = {
            pk: execution.fencing_token
            for pk, execution in worker_state.executions.items()
            if execution.crew_id == board.crew_id
        }
        stored_tokens = dict(
            Task.objects.filter(worker=worker_state.worker_id, crew=board.crew_id).values_list("pk", "fencing_token")
        )
        tasks |= task_cache.fetch_tasks(
            [
                pk
                for pk in local_tokens | stored_tokens
                if must_check_all or local_tokens.get(pk) != stored_tokens.get(pk)
            ]
        )
        for deleted_id in local_tokens.keys() - stored_tokens.keys() - tasks.keys():
            del worker_state.executions[deleted_id]
    drop_stale_executions(tasks.values(), worker_state)
    for pk, task in tasks.items():
        if task.worker != worker_state.worker_id:
            continue
        if pk not in worker_state.executions:
            # The commit that started the task succeeded, but its acknowledgement was lost.
            requeue_task(task, "The database connection was lost at that moment.")
        elif not isinstance(worker_state.executions[pk].operation, WriteToolOperation) and (
            worker_state.should_release_task(task) or _is_destination_removed(task)
        ):
            lifecycle.enqueue_task(task)
            del worker_state.executions[pk]


def drop_stale_executions(tasks: Iterable[Task], worker_state: WorkerState) -> None:
    """Remove from `worker_state` the executions of `tasks` whose fencing token or worker has changed."""
    for task in tasks:
        if (execution := worker_state.executions.get(task.pk)) and not worker_state.is_current_execution(
            task, execution
        ):
            del worker_state.executions[task.pk]


def _is_destination_removed(task: Task) -> bool:
    return task.agent is not None and task.agent not in task.latest_config.handles
