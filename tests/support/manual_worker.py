"""A second worker that a test advances step by step, so that it can stop at an exact point."""

import asyncio
import math
import secrets
from concurrent.futures import ThreadPoolExecutor

from boards.engine.commit.committer import Committer
from boards.engine.commit.worker_state import WorkerState
from boards.engine.models import Lease
from boards.engine.worker import leases
from boards.engine.worker.operation_runner import execute_operation
from crews.config.models import Crew
from crews.providers.call import close_clients
from crews.tools.call import close_tool_connections


class ManualWorker:
    def __init__(self):
        self.state = WorkerState(secrets.randbits(62), 100, lambda starts, stops: None)
        self.committer = Committer(self.state)
        self.renew_lease()

    def renew_lease(self):
        self.state.lease_deadline = math.inf
        leases.renew_lease(self.state.worker_id, is_accepting_tasks=False)

    def claim_tasks(self):
        self.committer.commit_batch([], list(Crew.objects.values_list("pk", flat=True)))
        return self

    def execute_operations(self):
        """Execute the claimed operations, and return their results without committing them."""
        results = []

        async def execute_all():
            await asyncio.gather(
                *(execute_operation(execution, results.append) for execution in self.state.executions.values())
            )
            await close_clients()
            await close_tool_connections()

        with ThreadPoolExecutor(1) as thread:  # a browser's loop may be running on this one
            thread.submit(asyncio.run, execute_all()).result()
        return results

    def commit_results(self, results):
        self.committer.commit_batch(results)

    def run_step(self):
        self.commit_results(self.execute_operations())
        return self

    def expire_lease(self):
        self.state.lease_deadline = 0
        Lease.objects.filter(pk=self.state.worker_id).delete()
