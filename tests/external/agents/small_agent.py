"""The least that passes for an outside agent: it hands a prompt to the gateway. It cannot load a session."""

import json
import os
import sys
import time
from pathlib import Path
from urllib.request import Request, urlopen


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(prompt):
    body = json.dumps({"model": "default", "messages": [{"role": "user", "content": prompt}]}).encode()
    headers = {"Authorization": f"Bearer {os.environ['NIGHTCREW_GATEWAY_TOKEN']}"}
    with urlopen(Request(f"{os.environ['NIGHTCREW_GATEWAY']}/v1/chat/completions", body, headers)) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def speak_acp():
    for request in map(json.loads, sys.stdin):
        if request["method"] == "session/prompt":
            if command := os.environ.get("ASK_ABOUT"):
                asked = {"toolCallId": "1", "kind": "execute", "rawInput": {"command": command}}
                send(id="ask", method="session/request_permission", params={"toolCall": asked, "options": []})
                sys.stdin.readline()
            content = {"type": "text", "text": answer(request["params"]["prompt"][0]["text"])}
            update = {"sessionUpdate": "agent_message_chunk", "content": content}
            send(method="session/update", params={"sessionId": "s", "update": update})
        if "id" in request:
            send(id=request["id"], result={"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"})


def main():
    match sys.argv[1:]:
        case ["acp"]:
            speak_acp()
        case ["gateway", "run"]:
            with (Path.home() / "services").open("a") as file:
                print(os.getpid(), file=file)
            time.sleep(600)
        case arguments:
            print(json.dumps({"arguments": arguments, "environment": dict(os.environ)}))


if __name__ == "__main__":
    main()
