"""A stand-in for `hermes chat` of 0.21 and later, which is not on PyPI. It refuses what that refuses.

MODE is stream-json or text. Each start is logged to LOG. The last word of the query picks what happens.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser(prog="hermes", allow_abbrev=False)
parser.add_argument("--profile")
chat = parser.add_subparsers(required=True).add_parser("chat", allow_abbrev=False)
for flag in ("--query-file", "--source", "--model", "--provider", "--toolsets", "--resume"):
    chat.add_argument(flag)
chat.add_argument("--max-turns", type=int, default=500)
chat.add_argument("-Q", action="store_true")
if os.environ["MODE"] == "stream-json":
    parser.add_argument("--in", dest="folder")
    chat.add_argument("--in", dest="folder", default=argparse.SUPPRESS)
    chat.add_argument("--oneshot", action="store_true")
    chat.add_argument("--format", choices=["text", "stream-json"], default="text")
options = vars(parser.parse_args())
if options["query_file"] != "-" or not (query := sys.stdin.read()):
    sys.exit(2)
with Path(os.environ["LOG"]).open("a") as log:
    print(json.dumps({"argv": sys.argv[1:], "query": query, "cwd": str(Path.cwd()), "env": dict(os.environ)}), file=log)

streams, session_id = options.get("format") == "stream-json", options["resume"] or "20270101_abc"
wish = query.split("\n")[0].split()[-1]


def emit(kind, **fields):
    if streams:
        print(json.dumps({"type": kind, "timestamp": int(time.time() * 1000), **fields}), flush=True)


emit("system", subtype="init", model="mock", session_id=session_id)
if streams:
    print("Loading plugins...")
emit("text", text="Let me ")
emit("text", text="look.")
emit("tool_use", name="terminal", input={"command": "ls"})
if wish == "hang":
    subprocess.run(["sh", "-c", "echo $$ >> hanging; until [ -e go ]; do sleep 0.1; done"], start_new_session=True)
emit("tool_result", name="terminal", output="README", duration_ms=3, is_error=False)
if wish == "vanish":
    sys.exit(0)
code, text = (1, "") if wish == "fail" else (0, "All is well.")
tokens = {"input": 100, "output": 20, "total": 120, "cache_read": 0, "cache_write": 0}
failure = {"error": "No credit left."} if code else {}
emit("text", text=text)
emit("result", session_id=session_id, exit_code=code, text=text, tokens=tokens, duration_ms=5, **failure)
if not streams:
    print(text)
    print(failure.get("error", ""), file=sys.stderr)
print(f"session_id: {session_id}", file=sys.stderr)
sys.exit(code)
