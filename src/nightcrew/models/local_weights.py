"""Quantising a model's weights once, into mistralrs's UQFF format, from which it loads in seconds.

mistralrs can write that itself, but it deadlocks unless some 25 GB of memory are free.
"""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  # it teaches numpy bfloat16
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

Array = np.ndarray[Any, Any]
Tensors = dict[str, Array]

WEIGHTS = "q4k-0.uqff"
VERSION = {"major": 1, "minor": 2, "patch": 0}
Q8_0, Q4_K = 8, 12  # GGML's numbers. At Q8_0 throughout, an AVX2 processor reads a prompt seven times as slowly
CHUNK = 256 * 512  # weights at a time, so that they stay in the processor's cache
_MATRIX = re.compile(r"(_proj|embed_tokens|lm_head)\.weight$")


def write(source: Path, target: Path) -> None:
    """The file WEIGHTS comes last, so the folder is whole if that is there."""
    quantised = {f"uqff.version.{part}": np.array(n, np.uint32) for part, n in VERSION.items()}
    others: Tensors = {}

    def convert(file: Path, name: str) -> None:
        with safe_open(file, "np") as tensors:
            weights = tensors.get_tensor(name)
        if _MATRIX.search(name) and weights.shape[-1] % 32 == 0:
            quantised.update(_quantise(name, weights))
        else:
            others[name] = weights

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        for file in source.glob("model*.safetensors"):
            listed: Any = safe_open(file, "np")
            list(pool.map(partial(convert, file), listed.keys()))
    for file in source.glob("*.json"):
        if not file.name.endswith(".index.json"):
            shutil.copyfile(file, target / file.name)
    save_file(others, target / "residual.safetensors")
    save_file(quantised, draft := target / "draft")
    with draft.open("rb") as written:
        os.fsync(written.fileno())
    draft.replace(target / WEIGHTS)


def _quantise(name: str, weights: Array) -> Tensors:
    """The vocabulary's matrices suffer most from rounding, so they keep eight bits."""
    kind, pack = (Q4_K, q4_k) if "_proj" in name and weights.shape[-1] % 256 == 0 else (Q8_0, q8_0)
    flat = weights.ravel()
    return {
        name: np.concatenate([pack(flat[at : at + CHUNK].astype(np.float32)) for at in range(0, flat.size, CHUNK)]),
        f"{name}.format": np.array(0, np.uint8),  # GGML's
        f"{name}.dtype": np.array(kind, np.uint32),
        f"{name}.shape": np.array(weights.shape, np.uint32),
    }


def q8_0(weights: Array) -> Array:
    """Blocks of 32: a step in 16 bits, and each weight as a signed byte of steps."""
    blocks = weights.reshape(-1, 32)
    step, levels = _in_steps(blocks, 127)
    return np.hstack([step.view(np.uint8), levels.astype(np.int8).view(np.uint8)]).ravel()


def q4_k(weights: Array) -> Array:
    """Blocks of eight groups of 32. A weight is 4 bits times its group's scale, less its group's offset.

    Scales and offsets have 6 bits each, in steps that the block holds in 16 bits.
    """
    groups = np.ascontiguousarray(weights.reshape(-1, 32).T)  # a column each, which numpy sums far faster
    scale, offset = _fit(groups)
    (scale_step, scales), (offset_step, offsets) = (_in_steps(each.reshape(-1, 8), 63) for each in (scale, offset))
    levels = _levels(groups, (scale_step * scales).ravel(), (offset_step * offsets).ravel())
    pairs = levels.astype(np.uint8).T.reshape(-1, 4, 2, 32)
    s, o = scales.astype(np.uint8), offsets.astype(np.uint8)
    sixes = s[:, :4] | s[:, 4:] >> 4 << 6, o[:, :4] | o[:, 4:] >> 4 << 6, s[:, 4:] & 15 | o[:, 4:] << 4
    fours = (pairs[:, :, 0] | pairs[:, :, 1] << 4).reshape(-1, 128)
    return np.hstack([scale_step.view(np.uint8), offset_step.view(np.uint8), *sixes, fours]).ravel()


def _fit(groups: Array) -> tuple[Array, Array]:
    """Each column's scale and offset: from its range, and then by least squares on the levels that those give."""
    offset, mean = np.maximum(-groups.min(0), 0), groups.mean(0)
    scale = (groups.max(0) + offset) / 15
    for _ in range(3):
        levels = _levels(groups, scale, offset)
        middle = levels.mean(0)
        levels -= middle
        spread = np.einsum("ij,ij->j", levels, levels)
        np.divide(np.einsum("ij,ij->j", levels, groups), spread, out=scale, where=spread > 0)
        offset = np.maximum(scale * middle - mean, 0)
    return scale, offset


def _levels(groups: Array, scale: Array, offset: Array) -> Array:
    levels: Array = (groups + offset) / np.maximum(scale, 1e-20)
    return levels.round(out=levels).clip(0, 15, out=levels)


def _in_steps(rows: Array, most: int) -> tuple[Array, Array]:
    """Each row's step, in 16 bits, and its values in whole steps."""
    step = (abs(rows).max(1, keepdims=True) / most).astype(np.float16)
    return step, (rows / np.maximum(step.astype(np.float32), 1e-20)).round().clip(-most, most)
