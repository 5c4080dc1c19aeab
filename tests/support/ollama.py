"""A real Ollama, with models that are made on the spot: 100 kB of weights, and a token for each byte."""

import json
import os
import socket
import struct
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from hashlib import sha256

import psutil

from tests.support.crew import eventually

TRAINED_WINDOW = 16384
PLAIN = "{{ range .Messages }}{{ .Role }}: {{ .Content }}\n{{ end }}assistant: "
WITH_TOOLS = "{{ range .Tools }}{{ .Function.Name }} {{ end }}" + PLAIN
WIDTH = 32
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "Ok"]


def packed(value):
    """GGUF's number for the value's type, and its bytes."""
    match value:
        case str():
            return 8, struct.pack("<Q", len(value.encode())) + value.encode()
        case list():
            kinds, items = zip(*map(packed, value), strict=True)
            return 9, struct.pack("<IQ", kinds[0], len(items)) + b"".join(items)
        case float():
            return 6, struct.pack("<f", value)
    return 4, struct.pack("<I", value)


def gguf():
    """A llama of one layer that does nothing, so each token follows from the last: "Ok", and then the end."""
    about = {
        "general.architecture": "llama",
        "llama.context_length": TRAINED_WINDOW,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": WIDTH,
        "llama.block_count": 1,
        "llama.attention.head_count": 1,
        "llama.attention.head_count_kv": 1,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": TOKENS,
        "tokenizer.ggml.scores": [0.0] * len(TOKENS),
    }
    tensors = {name: [1.0] * WIDTH for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")}
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}"] = [0.0] * WIDTH**2
    tensors["token_embd"] = [float(at == (token == "Ok")) for token in TOKENS for at in range(WIDTH)]
    tensors["output"] = [9.0 * (token == ["Ok", "</s>", None][min(at, 2)]) for token in TOKENS for at in range(WIDTH)]
    head, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(about) + 1), b""
    for key, value in about.items():
        head += packed(key)[1] + struct.pack("<I", packed(value)[0]) + packed(value)[1]
    kinds = [2, 3, 3, *[6] * 256, 1, 1]
    head += packed("tokenizer.ggml.token_type")[1] + struct.pack(f"<IIQ{len(kinds)}i", 9, 5, len(kinds), *kinds)
    for name, values in tensors.items():
        shape = [WIDTH] if len(values) == WIDTH else [WIDTH, len(values) // WIDTH]
        head += packed(f"{name}.weight")[1] + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, len(data))
        data += struct.pack(f"<{len(values)}f", *values)
    return head + bytes(-len(head) % 32) + data


class Ollama:
    def __init__(self, url):
        self.url = url

    def api(self, path, body=None):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        with urllib.request.urlopen(f"{self.url}/api/{path}", data, timeout=60) as response:
            return json.loads(response.read() or "{}")

    def is_up(self):
        with suppress(OSError):
            return self.api("version")

    def create(self, name, template, **parameters):
        weights = gguf()
        digest = f"sha256:{sha256(weights).hexdigest()}"
        self.api(f"blobs/{digest}", weights)
        model = {"model": name, "files": {"tiny.gguf": digest}, "template": template, "stream": False}
        self.api("create", model | {"parameters": {"num_thread": 1} | parameters})


@contextmanager
def serving(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    with (folder / "log").open("w") as log:
        server = psutil.Popen(["ollama", "serve"], env=env, stdout=log, stderr=subprocess.STDOUT)
    try:
        ollama = Ollama(f"http://{address}")
        eventually(ollama.is_up)
        yield ollama
    finally:
        for process in [*server.children(recursive=True), server]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()
