"""Reading a long PDF, sending a large file, and what the readers add to an install."""

import asyncio
import os
import statistics
import time
from contextlib import suppress
from importlib.metadata import distribution

from packaging.requirements import Requirement

from benchmarks.harness import QUICK, report, scratch
from nightcrew import documents
from tests.support.documents import pdf
from tests.support.model import call
from tests.support.uploads import Uploads

READERS = ("mammoth", "pillow", "pypdfium2", "python-calamine")
# The command's own peak, without that of the benchmark which it was forked from.
PEAK = (
    "import sys; from nightcrew.cli.main import invoke; invoke(sys.argv[1:]); "
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
)


def first_page():
    book, times = pdf(*["A line of a long report, as wide as a page is.\n" * 55] * 500), []
    for _ in range(1 if QUICK else 9):
        began = time.perf_counter()
        assert asyncio.run(documents.read(book, "book.pdf"))[0] == "[page 1 of 500]"
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def peak_while_sending(size):
    with scratch() as (crew, model), Uploads() as chats:
        crew.configure(channels=chats.channels)
        (crew.work / "data.bin").write_bytes(data := os.urandom(size))
        model.says(call("attach_file", path="data.bin"), "Here.")
        routes = f"file:out.md,webhook:{chats.url}/hook" + ("" if QUICK else ",notify:telegram,slack")
        printed, errors = crew.spawn("run", "Send", "--output", routes, program=("-c", PEAK)).communicate()
        assert [path.read_bytes() == data for path in crew.work.glob("data-*.bin")] == [True], errors
        assert (len(chats.hooks), len(chats.files)) == (1, 0 if QUICK else 2), errors
        return int(printed.split()[-1]) / 1024


def installed_bytes(leave_out=()):
    """Of nightcrew's dependencies, with no extras."""
    seen, sizes, wanted = set(), {}, [Requirement("nightcrew")]
    while wanted:
        if (one := wanted.pop()) in seen or one.name in leave_out:
            continue
        seen.add(one)
        found = distribution(one.name)
        for file in found.files:
            with suppress(OSError):
                sizes[file.locate()] = 0 if file.suffix == ".pyc" else file.locate().stat().st_size
        for each in map(Requirement, [*(found.requires or ()), *(READERS if one.name == "nightcrew" else ())]):
            if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *one.extras)):
                wanted.append(each)
    return sum(sizes.values())


def main():
    took, more = first_page(), peak_while_sending(50 * 2**20) - peak_while_sending(1000)
    before, after = installed_bytes(READERS), installed_bytes()
    growth = f"{before / 1e6:.0f} MB to {after / 1e6:.0f} MB: {after / before - 1:.0%}"
    report(
        ("The first page of a 500-page PDF", f"{took:.2f} s", "1 s", took <= 1),
        ("More memory for a file of 50 MB than of 1 kB", f"{more:.0f} MB", "100 MB", more < 100),
        ("What the readers add to the install", growth, "25%", after <= 1.25 * before),
    )


if __name__ == "__main__":
    main()
