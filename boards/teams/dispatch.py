"""The part of a commit that returns tasks to their teams, and assigns the teams' waiting tasks to members.

A person's limit covers every crew, while a board's lock covers one. So the commit also locks the rows of the members,
after the boards and in the order of their ids, and only then reads their load on the other boards.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from boards.cards.choices import WaitingFor
from boards.cards.models.board import Board
from boards.cards.models.task import Task
from boards.engine.commit.queue_reader import QueueEntry, QueueReader
from boards.engine.commit.task_cache import TaskCache, get_dirty_tasks
from boards.teams import transitions
from boards.teams.choices import ReturnCode
from boards.teams.selectors import Roster, Team, count_loads, list_assigning_teams, load_owned_boards

MAX_RETURNS_PER_COMMIT = 200


def dispatch_to_teams(locked_boards: Collection[Board], task_cache: TaskCache) -> None:
    """Return and assign the tasks of those of `locked_boards` whose context asks for it."""
    boards = [
        board
        for board in locked_boards
        if board.context.should_dispatch_to_teams
        and not board.runtime_config.crew.is_evaluation
        and (board.get_counters("team") or board.get_counters("holder"))
    ]
    if not boards:
        return
    roster = Roster.load(boards, should_lock=True)
    for board in boards:
        _return_tasks(board, roster, task_cache)
    if teams := list_assigning_teams(boards):
        other_boards = load_owned_boards(boards[0].now, [board.crew_id for board in locked_boards])
        all_boards = [*locked_boards, *other_boards]
        competing_teams = list_assigning_teams(board for board in all_boards if board not in boards)
        _Assigner(roster, count_loads(all_boards), task_cache).assign_tasks(teams, competing_teams)


def _return_tasks(board: Board, roster: Roster, task_cache: TaskCache) -> None:
    stored_ids = list(islice(roster.iter_returnable_task_ids(board, MAX_RETURNS_PER_COMMIT), MAX_RETURNS_PER_COMMIT))
    for task in [*task_cache.fetch_tasks(stored_ids).values(), *get_dirty_tasks(board)]:
        if roster.get_return_code(task) == ReturnCode.TEAM_REMOVED:
            transitions.leave_removed_team(task)
        if code := roster.get_return_code(task):
            transitions.return_to_team(task, code)


@dataclass
class _Assigner:
    roster: Roster
    loads: Counter[str]  # by person, in all crews
    task_cache: TaskCache

    def assign_tasks(self, teams: list[Team], competing_teams: list[Team]) -> None:
        """Assign the waiting tasks of `teams` in queue order, for as long as a member is eligible.

        A more urgent task of `competing_teams`, which another commit will assign, keeps a member's capacity for itself.
        """
        teams_by_entry = {entry: team for team in (*teams, *competing_teams) for entry in self._read_queue_head(team)}
        tasks = self.task_cache.fetch_tasks([entry.task_id for entry, team in teams_by_entry.items() if team in teams])
        for entry in sorted(teams_by_entry):
            team = teams_by_entry[entry]
            task = tasks.get(entry.task_id)
            if holder := self._select_holder(team, task):
                self.loads[holder] += 1
                if task:
                    transitions.assign_automatically(task, holder, team.spec.assignment)
                    team.board.state.last_assignees[team.key] = holder

    def _read_queue_head(self, team: Team) -> list[QueueEntry]:
        """Return the most urgent unassigned tasks of `team`, as many as its members have capacity for."""
        members = [self.roster.users[email] for email in self.roster.list_eligible_members(team, self.loads)]
        capacity = sum(
            team.unassigned_count if user.card_limit is None else user.card_limit - self.loads[user.email]
            for user in members
        )
        if not capacity:
            return []
        dirty_tasks = [
            task
            for task in get_dirty_tasks(team.board)
            if (task.team, task.holder, task.waiting_for) == (team.key, None, WaitingFor.PERSON)
        ]
        return QueueReader(team.board, self.task_cache, None).get_first_entries(
            dirty_tasks,
            capacity,
            team.unassigned_count - len(dirty_tasks),
            team=team.key,
            holder__isnull=True,
            waiting_for=WaitingFor.PERSON.value,
        )

    def _select_holder(self, team: Team, task: Task | None) -> str | None:
        """Return the member of `team` who gets `task`. That is its previous holder only as a last resort."""
        eligible = set(self.roster.list_eligible_members(team, self.loads))
        if task and len(eligible) > 1:
            eligible -= {task.run.previous_holder}
        members = team.spec.members
        last_assignee = team.board.state.last_assignees.get(team.key)
        start = members.index(last_assignee) + 1 if last_assignee in members else 0
        candidates = [member for member in (*members[start:], *members[:start]) if member in eligible]
        if team.spec.assignment == "least_loaded":
            candidates.sort(key=self.loads.__getitem__)  # the sort is stable, so equal loads take turns
        return next(iter(candidates), None)
