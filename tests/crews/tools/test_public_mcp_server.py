"""Against excel-mcp-server, by Haris Musa (MIT), which is installed with the development dependencies."""

import os
import sys
from pathlib import Path

import pytest

from tests.crews.tools.helpers import TOKEN, build_tools, find_free_port, prepare_and_call, run_and_close

PROGRAM = str(Path(sys.executable).with_name("excel-mcp-server"))


@pytest.fixture(params=["stdio", "streamable-http"])
def server(request, tmp_path, start_server):
    command = [PROGRAM, request.param, "--allow-dir", str(tmp_path)]
    if request.param == "stdio":
        return {"command": command}
    port = find_free_port()
    environment = os.environ | {"EXCEL_MCP_AUTH_TOKEN": TOKEN}
    start_server([*command, "--host", "127.0.0.1", "--port", str(port)], port, env=environment)
    return {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"Authorization": "Bearer ${TOKEN}"}}


def test_public_server_writes_and_reads_a_workbook(server, tmp_path):
    excel = build_tools(tmp_path, mcp=server | {"tools": ["create_workbook", "write_range", "read_range"]})
    sheet = {"path": "refunds.xlsx", "sheet": "Sheet1"}

    async def make_calls():
        return [
            await prepare_and_call(excel["create_workbook"], path="refunds.xlsx"),
            await prepare_and_call(excel["write_range"], **sheet, at="A1", rows=[["invoice-5678", 49]]),
            await prepare_and_call(excel["read_range"], **sheet),
        ]

    outcomes = run_and_close(make_calls())
    assert [outcome.status for outcome in outcomes] == ["done"] * 3
    assert "invoice-5678" in outcomes[-1].content
    assert (tmp_path / "refunds.xlsx").exists()
