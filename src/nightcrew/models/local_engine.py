"""The process that holds a local model. It reads a request from each line of stdin, and writes its reply in JSON lines.

On a processor, mistralrs forgets no prompt that it has read, and gives no memory back. So it has a process of its own,
which ends before it fills the machine.
"""

import json
import os
import select
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import psutil
from mistralrs import ChatCompletionRequest, Runner, Which

QUANTISATION = "Q4K"  # at Q8_0, an AVX2 processor reads a prompt seven times as slowly


def load(folder: str) -> Any:
    """The quantised weights are kept in memory alone: mistralrs hangs writing them, unless some 25 GB are free."""
    with TemporaryDirectory() as scratch:
        (as_given := Path(scratch, "template.jinja")).write_text("{{ messages[0].content }}", encoding="utf-8")
        return Runner(cast(Any, Which.Plain)(folder), in_situ_quant=QUANTISATION, jinja_explicit=str(as_given))


def generate(runner: Any, prompt: str, bias: dict[str, float], **options: Any) -> Iterator[dict[str, Any]]:
    messages, by_token = [{"role": "user", "content": prompt}], {int(token): more for token, more in bias.items()}
    request = ChatCompletionRequest(messages, "default", stream=True, logit_bias=by_token or None, **options)
    for chunk in runner.send_chat_completion_request(request):
        yield {"text": chunk.choices[0].delta.content or "", "finish": chunk.choices[0].finish_reason}
        if chunk.usage:
            yield {"usage": [chunk.usage.prompt_tokens, chunk.usage.completion_tokens]}
        if select.select([sys.stdin], [], [], 0)[0]:  # an empty line, or the end: nobody wants the rest
            return


def serve(folder: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # mistralrs logs to stdout
    runner, ceiling = None, 0
    for line in filter(str.strip, sys.stdin):
        error = None
        try:
            if runner is None:
                runner = load(folder)
                ceiling = psutil.Process().memory_info().rss + psutil.virtual_memory().available // 2
            for event in generate(runner, **json.loads(line)):
                print(json.dumps(event), file=replies)
        except BrokenPipeError:
            os._exit(0)  # nightcrew has gone
        except Exception as failure:
            error = str(failure)
        full = psutil.Process().memory_info().rss > ceiling
        print(json.dumps({"done": True, "error": error, "last": full}), file=replies)
        if full:
            return


if __name__ == "__main__":
    serve(sys.argv[1])
