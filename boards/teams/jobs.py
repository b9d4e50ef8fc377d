"""A periodic job for the assignments and returns that no commit on their board causes, such as at a change of shift."""

from boards.teams.services import dispatch_crew, list_crews_to_dispatch
from crews.common.periodic_job import PeriodicJob

TEAM_DISPATCH_JOB = PeriodicJob("team-dispatch", list_crews_to_dispatch, dispatch_crew, kind="teams")
JOBS = [TEAM_DISPATCH_JOB]
