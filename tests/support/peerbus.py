"""A stand-in for `peerbus adapter --adapter=generic`, on MCP 2025-06-18. Its network is a folder.

Each file in `in/` is a message, which is acknowledged (deleted) on reaching memory. What is sent joins `out.jsonl`.
While a file `down` exists, sends fail.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

network, name = Path(os.environ["PEERBUS_URL"]), os.environ["PEERBUS_NAME"]
ARGUMENTS = {"bus.send": {"to": str, "body": dict}, "bus.broadcast": {"body": dict}, "bus.peers": {}, "bus.drain": {}}
memory, lock = [], threading.Lock()


def receive():
    while True:
        for file in sorted(network.glob("in/*.json")):
            memory.append({"id": file.stem, "source": "peer-bus"} | json.loads(file.read_text()))
            file.unlink()
        time.sleep(0.05)


def act(tool, arguments):
    if tool == "bus.peers":
        time.sleep(1)
        return {"self": name, "peers": ["far"]}
    if tool == "bus.drain":
        return {"messages": [memory.pop(0) for _ in range(len(memory))]}
    if (network / "down").exists():
        (network / "refused").touch()
        raise ConnectionError("not connected")
    with (network / "out.jsonl").open("a") as out:
        print(json.dumps({"from": name} | arguments), file=out)
    return {"sent": True, "to": arguments["to"]} if tool == "bus.send" else {"broadcast": True}


def answer(method, params):
    if method == "initialize":
        info = {"name": "peerbus", "version": "0.3.0"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        return {"result": {"tools": [{"name": tool, "inputSchema": {"type": "object"}} for tool in ARGUMENTS]}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "method not found"}}
    arguments = params.get("arguments") or {}
    if {key: type(value) for key, value in arguments.items()} != ARGUMENTS.get(params["name"]):
        return {"error": {"code": -32602, "message": "invalid params"}}
    try:
        result = act(params["name"], arguments)
    except ConnectionError as error:
        return {"result": {"content": [{"type": "text", "text": str(error)}], "isError": True}}
    return {"result": {"content": [{"type": "text", "text": json.dumps(result)}], "structuredContent": result}}


def reply(request):
    line = json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer(request["method"], request.get("params")))
    with lock:
        print(line, flush=True)


with (network / "adapters").open("a") as adapters:
    print(os.getpid(), file=adapters)
threading.Thread(target=receive, daemon=True).start()
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        threading.Thread(target=reply, args=[request], daemon=True).start()
