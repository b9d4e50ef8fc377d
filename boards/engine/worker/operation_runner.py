"""Executing one operation on the worker's event loop, and reporting its result to the writer."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import assert_never

from boards.approvals.transitions.writes import record_write_outcome
from boards.cards.models.task import Task
from boards.engine.commit.mutations import Mutation
from boards.engine.execution import tool_calls
from boards.engine.execution.agent.attachments import load_call_attachments
from boards.engine.execution.next_operation import (
    cancel_unstarted_operation,
    escalate_internal_error,
    handle_execution_timeout,
    handle_model_failure,
    handle_model_response,
)
from boards.engine.operations import (
    AsyncOperation,
    Execution,
    ModelCallOperation,
    ReadToolsOperation,
    TaskAction,
    WriteToolOperation,
)
from boards.engine.tracing.hooks import bind_run_span, trace_model_call, trace_tool_call
from boards.engine.worker.text_publisher import text_stream_publisher
from crews.agents.turn import ToolUse
from crews.providers.call import call_model
from crews.providers.messages import ModelCallError, ModelReply
from crews.tools.call import call_tool
from crews.tools.outcome import ToolCallStatus, ToolOutcome

log = logging.getLogger(__name__)
ResultCallback = Callable[[Mutation], None]


async def execute_operation(execution: Execution, on_result: ResultCallback) -> None:
    """Run the operation of `execution`, and pass `on_result` the mutation that applies its result or escalates."""
    bind_run_span(execution.task_id)
    try:
        action = await _run_operation(execution, on_result)
        is_fenced = not isinstance(execution.operation, WriteToolOperation)
    except (Exception, asyncio.CancelledError) as error:
        current_task = asyncio.current_task()
        if current_task and current_task.cancelling():  # otherwise a CancelledError leaked from inside a tool
            raise
        log.exception("A task raised an error and will be escalated.", extra={"card": execution.task_id})
        action = partial(escalate_internal_error, error=type(error).__name__)
        is_fenced = True
    on_result(Mutation(execution.crew_id, execution.task_id, action, execution, is_fenced=is_fenced))


async def _run_operation(execution: Execution, on_result: ResultCallback) -> TaskAction:
    """Perform the I/O of `execution`, and return the action that applies the result to its task."""
    operation = execution.operation
    if isinstance(operation, ModelCallOperation) and operation.delay:
        await asyncio.sleep(operation.delay)
    start_time = time.monotonic()
    match operation:
        case WriteToolOperation():
            pending_outcome = call_tool(
                operation.tool,
                operation.arguments,
                operation.secrets,
                str(operation.write_id),
                execution.lease_deadline,
            )
            outcome = await trace_tool_call(operation.tool, pending_outcome)
            seconds = time.monotonic() - start_time
            return lambda task: record_write_outcome(
                task, operation.write_id, operation.attempt_number, outcome, seconds
            )
        case _ if start_time > execution.lease_deadline:
            # This process was frozen, and another worker may have the task by now.
            return cancel_unstarted_operation
        case ModelCallOperation():
            return await _run_model_call(execution, operation, start_time)
        case ReadToolsOperation():
            return await _run_read_tools(execution, operation, start_time, on_result)
        case AsyncOperation():
            return await operation.run()
        case _:
            assert_never(operation)


async def _run_model_call(execution: Execution, operation: ModelCallOperation, start_time: float) -> TaskAction:
    try:
        reply = await trace_model_call(operation.call, execute_model_call(execution, operation))
    except ModelCallError as failure:
        seconds = time.monotonic() - start_time
        if operation.is_deadline_bound and seconds >= operation.call.timeout - 0.01:  # timers may fire a tick early
            return partial(handle_execution_timeout, seconds=max(seconds, operation.call.timeout) + 1e-6)
        return partial(handle_model_failure, failure=failure.with_traceback(None), seconds=seconds)
    return partial(handle_model_response, reply=reply, seconds=time.monotonic() - start_time)


async def _run_read_tools(
    execution: Execution, operation: ReadToolsOperation, start_time: float, on_result: ResultCallback
) -> TaskAction:
    """Call the tools of `operation` concurrently, passing each result but the last to `on_result` as it arrives.

    The returned action applies the last result, in the commit that ends the operation.
    """
    results: list[TaskAction] = []

    async def run_read_tool(use: ToolUse) -> None:
        try:
            async with asyncio.timeout(operation.timeout + 0.01):
                outcome = await trace_tool_call(use.tool, call_tool(use.tool, use.arguments, operation.secrets))
        except TimeoutError:
            outcome = ToolOutcome(ToolCallStatus.FAILED, "The call was stopped because the time was up.")
        results.append(
            partial(
                tool_calls.handle_tool_result, call=use.call, outcome=outcome, seconds=time.monotonic() - start_time
            )
        )
        if len(results) < len(operation.uses):
            on_result(Mutation(execution.crew_id, execution.task_id, results[-1], execution, ends_operation=False))

    await (
        run_read_tool(operation.uses[0])
        if len(operation.uses) == 1
        else asyncio.gather(*map(run_read_tool, operation.uses))
    )
    seconds = time.monotonic() - start_time

    def apply_last_result(task: Task) -> None:
        results[-1](task)
        task.run.active_seconds += seconds

    return apply_last_result


async def execute_model_call(execution: Execution, operation: ModelCallOperation) -> ModelReply:
    """Load the attachments of `operation` and call its model, publishing partial text if the call is streamed."""
    call = await load_call_attachments(operation) if operation.attachments else operation.call
    if operation.claim_detector is None:
        return await call_model(call)
    with text_stream_publisher.open_stream(
        execution.task_id, execution.fencing_token, operation.claim_detector
    ) as on_text:
        return await call_model(call, on_text)
