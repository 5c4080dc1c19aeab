"""Types the session of docs/tutorial.md, and checks that every line which it shows is printed."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from nightcrew.backends.walls import enclosure
from tests.support.crew import eventually, written
from tests.support.model import KEY, call

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
ID = re.compile(r"\b[0-9a-f]{8}(?:[0-9a-f]{8})?\b")
VARYING = re.compile(
    rf"{ID.pattern}|\w\w\w \d{{4}}-\d\d-\d\d [\d:]+\d|(?:\d+m ?)?[\d.]+s\b"  # ids, times and durations
    r"|[\d,]+ tokens|\$[\d.]+\d|process \d+|\d+ runs"
)


def session():
    for block in re.findall(r"(?s)```console\n(.*?)```", PAGE.read_text()):
        for step in re.split(r"(?m)^\$ ", block.replace("\\\n", ""))[1:]:
            command, *shown = step.splitlines()
            yield command, [line for line in shown if line != "…"]


def bookkeeper(asked):
    if "What does" in asked.prompt:
        steps = [call("read_file", path="inbox/lunch.txt"), "It is a receipt for lunch at the Corner Cafe, for 14.50."]
        return steps[asked.turn]
    rows = ["2027-03-01,Corner Cafe,14.50\n"] + ["2027-03-02,City Cabs,23.00\n"] * ("City Cabs" in asked.prompt)
    return [
        call("write_file", path="expenses.csv", content="".join(rows)),
        call("shell_exec", command="sort -o expenses.csv expenses.csv"),
        call("attach_file", path="expenses.csv"),
        f"Added one receipt, for {rows[-1].strip().split(',')[-1]}.",
    ][asked.turn]


def type_in(crew, command):
    if not command.startswith("nightcrew "):
        return subprocess.check_output(command, shell=True, text=True)
    ran = crew(*shlex.split(command)[1:])
    assert ran.code in (0, 3), ran.err
    if command == "nightcrew init":  # the reader now adds a key
        crew.configure(budget={"daily_usd": 10})
        (crew.path / ".env").write_text(f"WORK_KEY={KEY}\n")
    if command.startswith("nightcrew runs wait"):  # delivery follows the run's end
        eventually(lambda: written(crew.work / "out/log.md") and list(crew.work.glob("out/*.csv")))
    return ran.err + ran.out


def test_the_tutorial_prints_what_it_shows(crew, model):
    if not enclosure.kind(crew.home):
        pytest.skip("This machine offers no wall, so a rehearsal runs no command.")
    for name in ("config.yaml", ".env", "personas/default.toml"):
        (crew.path / name).unlink()
    model.says(bookkeeper)
    real_ids = {}
    for command, shown in session():
        output = type_in(crew, ID.sub(lambda shown_id: real_ids[shown_id[0]], command))
        output = output.replace(str(crew.path), "~/.nightcrew").replace(str(crew.work), "~/expenses")
        printed = {VARYING.sub("*", line): line for line in output.splitlines()}
        for line in shown:
            real = printed.get(VARYING.sub("*", line))
            assert real is not None, f"`{command}` did not print {line!r}, but:\n{output}"
            real_ids.update(zip(ID.findall(line), ID.findall(real), strict=True))
    assert (crew.work / "expenses.csv").read_text().count("\n") == 2
