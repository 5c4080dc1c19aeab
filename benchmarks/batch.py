"""Batches: how close to the model's own pace, and how time and memory grow with the number of items."""

import subprocess
import time
from contextlib import contextmanager, suppress
from statistics import median

import psutil

from benchmarks.harness import QUICK, install_as_a_user_would, report, scratch, seconds, warm
from tests.support.crew import eventually
from tests.support.model import Say

COUNT, FEW = (100, 30) if QUICK else (1000, 500)
CONCURRENCY, ROUNDS = 50, 3
COMMAND = ("batch", "run", "--input", "in.txt", "--prompt", "Summarize {item}", "--output", "out.jsonl")
COMMAND += ("--concurrency", CONCURRENCY)


@contextmanager
def batch_of(count, delay):
    """A Crew with the input file, and the times at which requests arrive. Every item must succeed."""
    with scratch() as (crew, model):
        arrivals = []

        def answer(asked):
            arrivals.append(time.perf_counter())
            model.requests.clear()
            return Say("Done.", delay=delay)

        model.says(answer)
        (crew.work / "in.txt").write_text("".join(f"https://example.org/page/{n}\n" for n in range(count)))
        yield crew, arrivals
        assert (crew.work / "out.jsonl").read_text().count('"succeeded"') == count, crew("batch", "status").out


def in_the_foreground(count, delay):
    """Seconds from the command's start to its exit, those before its first request, and its peak resident megabytes."""
    with batch_of(count, delay) as (crew, arrivals):
        began, peak = time.perf_counter(), 0
        process = crew.spawn(*COMMAND, stderr=subprocess.DEVNULL)
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, watched.memory_info().rss)
            time.sleep(0.05)
        assert process.returncode == 0, crew("batch", "status").out
        return time.perf_counter() - began, arrivals[0] - began, peak / 1e6


def in_the_daemon(count, delay):
    """Seconds from the command's start until the output file is whole, and those before the first request."""
    with batch_of(count, delay) as (crew, arrivals):
        warm(crew)
        arrivals.clear()
        began = time.perf_counter()
        seconds(lambda: crew.spawn(*COMMAND, "--detach"))
        eventually(lambda: (crew.work / "out.jsonl").read_bytes().count(b"\n") == count)
        return time.perf_counter() - began, arrivals[0] - began


def pace(where, rounds):
    ideal, (times, start_ups, *_) = COUNT / CONCURRENCY, zip(*rounds, strict=True)
    took = median(times)
    return (
        f"{COUNT:,} items, {CONCURRENCY} at a time, 1 s model, {where}",
        f"{took:.1f} s ({min(times):.1f} to {max(times):.1f}), {took / ideal:.2f} times the ideal; "
        f"{median(start_ups):.1f} s of it before the first request",
        "1.15 times",
        took <= 1.15 * ideal,
    )


def main():
    install_as_a_user_would()
    rounds = [(in_the_foreground(COUNT, delay=1), in_the_daemon(COUNT, delay=1)) for _ in range(ROUNDS)]
    (short, _, small), (long, _, large) = in_the_foreground(FEW, delay=0), in_the_foreground(10 * FEW, delay=0)
    growth = f"{FEW:,} to {10 * FEW:,} items"
    report(
        *map(pace, ("in the foreground", "in the daemon"), zip(*rounds, strict=True)),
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
