import sys
from pathlib import Path

import pytest

from tests.support.http import Response, Server
from tests.support.model import call


def test_an_untidy_server_works_or_is_told_of(crew, model):
    script = str(Path(__file__).with_name("untidy_server.py"))
    crew.configure(mcp_servers={"db": {"command": sys.executable, "args": [script]}})
    model.says([call("db_either", id="1"), call("db_either"), call("db_list", rows=[1])], "Done.")
    ran = crew("run", "Go")
    found, neither, listed = model.last.results
    assert (ran.code, found, listed) == (0, 'Found one.\n{"row": 7}', found)
    assert "Nothing was run" in neither
    assert "Look before you list." in model.last.system
    assert (len(model.last.tools), "shell_exec" in model.last.tools) == (128, True)
    assert "broken of the MCP server 'db' was left out" in ran.err
    assert "these were left out: db_filler_" in ran.err


@pytest.mark.parametrize("kind", ["http", "sse"])
def test_a_refused_token_is_named(crew, kind):
    with Server() as server:
        server.handle = lambda _: Response(401)
        crew.configure(mcp_servers={"db": {"url": server.url, "type": kind}})
        assert "HTTP 401, not authorized. Put a valid token in mcp_servers.db.headers" in crew("run", "Go").err
