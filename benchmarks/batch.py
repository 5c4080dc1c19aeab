"""Batches: how close to the model's own pace, and how time and memory grow with the number of items."""

import subprocess
import time
from contextlib import suppress
from statistics import median

import psutil

from benchmarks.harness import QUICK, install_as_a_user_would, report, scratch
from tests.support.model import Say

CONCURRENCY = 50


def measure(count, delay):
    """Seconds from the command's start to its exit, those before its first request, and its peak resident megabytes."""
    with scratch() as (crew, model):
        arrivals = []

        def answer(asked):
            arrivals.append(time.perf_counter())
            model.requests.clear()
            return Say("Done.", delay=delay)

        model.says(answer)
        (crew.work / "in.txt").write_text("".join(f"https://example.org/page/{n}\n" for n in range(count)))
        arguments = ("--input", "in.txt", "--prompt", "Summarize {item}", "--output", "out.jsonl")
        began, peak = time.perf_counter(), 0
        process = crew.spawn("batch", "run", *arguments, "--concurrency", CONCURRENCY, stderr=subprocess.DEVNULL)
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, watched.memory_info().rss)
            time.sleep(0.05)
        took = time.perf_counter() - began
        assert process.returncode == 0, crew("batch", "status").out
        assert (crew.work / "out.jsonl").read_text().count('"succeeded"') == count
        return took, arrivals[0] - began, peak / 1e6


def main():
    count, few = (100, 30) if QUICK else (1000, 2000)
    ideal = count / CONCURRENCY
    install_as_a_user_would()
    took, start_up, _ = map(median, zip(*(measure(count, delay=1) for _ in range(3)), strict=True))
    (short, _, small), (long, _, large) = measure(few, delay=0), measure(10 * few, delay=0)
    growth = f"{few:,} to {10 * few:,} items"
    report(
        (
            f"{count:,} items, {CONCURRENCY} at a time, 1 s model",
            f"{took:.1f} s, {took / ideal:.2f} times the ideal; {start_up:.1f} s of it before the first request",
            "1.15 times",
            took <= 1.15 * ideal,
        ),
        (f"{growth}: time", f"{short:.1f} s to {long:.1f} s, {long / short:.1f} times", "11 times", long <= 11 * short),
        (
            f"{growth}: memory",
            f"{small:.0f} MB to {large:.0f} MB, {large / small:.2f} times",
            "1.2 times",
            large <= 1.2 * small,
        ),
    )


if __name__ == "__main__":
    main()
