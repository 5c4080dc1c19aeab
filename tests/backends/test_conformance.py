"""One contract, for every backend."""

import asyncio
import os
import random
import threading
import time
from contextlib import asynccontextmanager

import psutil
import pytest

from nightcrew.backends import shell
from nightcrew.backends.base import OUTPUT_LIMIT, Tenant, backend_class
from nightcrew.runs.spec import RunSpec
from tests.support.crew import eventually
from tests.support.model import KEY, call
from tests.support.places import CLOUDS, OPTED_IN, REAL, processes

AWKWARD = [
    "-rf",
    "a b",
    "it's",
    '"q"',
    "$(touch x)",
    "`id`",
    "*",
    "line\nbreak",
    "back\\slash",
    "ü Ёж 日本 🙂",
    "%s",
    " ",
]
# The brackets keep a search from finding itself.
COUNT = "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' _ | grep -o '{}' | wc -l"
ASLEEP = COUNT.format("slee[p]_{}")
SLEEPERS = COUNT.format("sleep[_ ]{}")  # also the shells that have it in their script, and may not have got there


@pytest.fixture(params=[*REAL, *CLOUDS])
def place(request, use, crew):
    place = use(request.param, real_cloud=request.param in CLOUDS and request.param in OPTED_IN)
    yield place
    eventually(lambda: not place.held())
    assert not [*crew.path.glob("places/*"), *crew.path.glob("scratch/*")]


@pytest.fixture
def long():
    """Seconds to sleep, by which this test's sleepers can be told from any others."""
    return random.SystemRandom().randrange(10**6, 10**7)


@pytest.fixture
def opened(place, crew):
    run_id = os.urandom(8).hex()

    @asynccontextmanager
    async def open_backend(final=True):
        spec = RunSpec(backend=place.kind, cwd=str(crew.work))
        backend = backend_class(spec)(Tenant(crew.home, spec, run_id))
        try:
            yield backend
        finally:
            await backend.close(final=final)

    return open_backend


@pytest.fixture
def on(opened):
    """A decorator that runs a coroutine function on the backend, there and then."""

    async def run(function):
        async with opened() as backend:
            await function(backend)

    return lambda function: asyncio.run(run(function))


async def sh(backend, command, **options):
    done = await shell.run(backend, command, **{"tag": "1.0"} | options)
    return done.exit_code, bytes(done.stdout), bytes(done.stderr)


async def until_found(backend, search, count):
    deadline = time.monotonic() + 30
    while not count(int((await sh(backend, search, tag="look"))[1])):
        assert time.monotonic() < deadline
        await asyncio.sleep(0.05)


async def until_sleeping(backend, long, at_least=1):
    await until_found(backend, ASLEEP.format(long), lambda count: count >= at_least)


async def until_gone(backend, long):
    await until_found(backend, SLEEPERS.format(long), lambda count: count == 0)


def sleeping_here(long):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", str(long)]]


def test_output_exit_code_and_input(on):
    @on
    async def _(backend):
        assert await sh(backend, "printf out; printf err >&2; exit 3") == (3, b"out", b"err")
        for code in (0, 125, 255):
            assert await sh(backend, f"exit {code}") == (code, b"", b"")
        assert (await sh(backend, "no-such-program"))[0] == 127
        assert await sh(backend, "kill -9 $$") == (137, b"", b"")
        assert (await sh(backend, "kill 0"))[0] == 143
        assert await sh(backend, "cat; echo closed") == (0, b"closed\n", b"")
        assert await sh(backend, "cat", stdin="a\n\\b\n") == (0, b"a\n\\b\n", b"")
        assert await sh(backend, "echo unread", stdin="x" * 2_000_000) == (0, b"unread\n", b"")
        assert await sh(backend, f"echo {'x' * 59_000} | wc -c") == (0, b"59001\n", b"")
        together = await asyncio.gather(*(sh(backend, f"sleep 0.3; echo {n}") for n in range(12)))
        assert together == [(0, b"%d\n" % n, b"") for n in range(12)]


def test_any_name_and_content(on):
    @on
    async def _(backend):
        data = random.Random(1).randbytes(1_500_000)
        await shell.write(backend, "deep/er/blob", data)
        assert await shell.read(backend, "deep/er/blob") == data
        await sh(backend, "cd deep/er; cat blob blob blob >large")
        assert await shell.read_large(backend, "deep/er/large", 4_500_000) == data * 3
        with pytest.raises(shell.LargeFileError):
            await shell.read_large(backend, "deep/er/large", 4_499_999)
        for name in AWKWARD:
            await shell.write(backend, f"odd/{name}", name.encode())
        listed = await backend.execute(["sh", "-c", 'cd odd; cat -- "$@"', "sh", *AWKWARD], tag="t", timeout=60)
        assert str(listed.stdout) == "".join(AWKWARD)
        await shell.write(backend, "-empty", b"")
        assert await shell.read(backend, "-empty") == b""
        every_character = "".join(map(chr, range(1, 0x180)))
        echoed = await backend.execute(["printf", "%s|", every_character, "", "\n"], tag="t", timeout=60)
        assert str(echoed.stdout) == f"{every_character}||\n|"
        with pytest.raises(shell.MissingFileError):
            await shell.read(backend, "x")
        with pytest.raises(shell.FileError, match="is a folder"):
            await shell.read(backend, "deep")
        await sh(backend, "rm -r deep odd ./-empty")


def test_output_is_bounded_while_it_is_read(on, place):
    size = 10**9 if place.kind == "local" else 10**7

    @on
    async def _(backend):
        before = psutil.Process().memory_info().rss
        done = await shell.run(backend, f"echo head; head -c {size} /dev/zero; echo tail", tag="t", timeout=240)
        kept = bytes(done.stdout)
        assert (done.exit_code, done.stdout.size, kept[:5], kept[-5:]) == (0, size + 10, b"head\n", b"tail\n")
        assert len(kept) < OUTPUT_LIMIT + 100
        assert psutil.Process().memory_info().rss - before < 300_000_000


@pytest.fixture
def commands_see_each_other(request):
    if os.geteuid() and {"modal", "daytona"} & set(map(str, request.node.callspec.params.values())):
        pytest.skip("Without root, a cloud stand-in runs each command in a user namespace of its own.")


@pytest.mark.usefixtures("commands_see_each_other")
def test_a_time_out_and_a_cancel_kill_the_far_side_and_nothing_else(on, long, clock):
    @on
    async def _(backend):
        await shell.start(backend, f"sleep {long + 1}", tag="other")
        tree = f"sh -c 'sleep {long} & setsid sleep {long} & env -i sleep {long} & sleep {long}'"
        running = asyncio.create_task(sh(backend, f"echo begun; {tree}", timeout=50))
        await until_sleeping(backend, long, at_least=4)
        clock.jump(50)
        assert await running == (None, b"begun\n", b"")
        await until_gone(backend, long)

        running = asyncio.create_task(sh(backend, tree))
        await until_sleeping(backend, long, at_least=4)
        running.cancel()
        await asyncio.wait([running])
        await until_gone(backend, long)

        assert (await sh(backend, f"sleep {long}", timeout=0.001))[0] is None
        await until_gone(backend, long)
        await until_sleeping(backend, long + 1)


@pytest.mark.parametrize("place", [kind for kind in (*REAL, *CLOUDS) if kind != "local"], indirect=True)
def test_output_that_comes_while_the_kill_is_on_its_way_is_kept(on, long, clock):
    @on
    async def _(backend):
        kill = backend.kill

        async def slow_kill(tag):
            await sh(backend, "touch go", tag="look")
            await until_sleeping(backend, long)
            await kill(tag)

        backend.kill = slow_kill
        waits = "until rm go 2>/dev/null; do sleep 0.05; done; echo late"
        running = asyncio.create_task(sh(backend, f"sleep {long + 1} & {waits}; sleep {long}", timeout=50))
        await until_sleeping(backend, long + 1)
        clock.jump(50)
        assert await running == (None, b"late\n", b"")


def test_children_and_background_commands_outlast_a_call_and_a_park_but_not_the_run(opened, long):
    async def main():
        async with opened(final=False) as backend:
            assert await sh(backend, f"sleep {long} & echo left") == (0, b"left\n", b"")
            await shell.start(backend, "echo early; until rm go 2>/dev/null; do sleep 0.05; done; exit 4", tag="2.0")
            assert (await shell.status(backend, "2.0", wait=0)).exit_code is None
        async with opened() as backend:
            await until_sleeping(backend, long)
            await shell.write(backend, "go", b"")
            assert await shell.status(backend, "2.0", wait=60) == shell.Background(4, "early\n")
            assert await shell.status(backend, "9.9", wait=0) is None

    asyncio.run(main())
    eventually(lambda: not sleeping_here(long))


def test_a_parked_run_holds_no_process_and_keeps_its_files(opened, place):
    async def main():
        async with opened(final=False) as backend:
            await sh(backend, 'mkdir -p "$NIGHTCREW_SCRATCH"; echo kept >"$NIGHTCREW_SCRATCH/f"')
        if place.kind in ("sandbox", "singularity", "ssh"):
            eventually(lambda: not place.held())
        async with opened() as backend:
            assert await sh(backend, 'cat "$NIGHTCREW_SCRATCH/f"') == (0, b"kept\n", b"")

    asyncio.run(main())


def test_the_tools_agree_and_only_named_secrets_pass(place, crew, results):
    (crew.path / ".env").write_text(f"WORK_KEY={KEY}\nPASSED='two words, \"$HOME\"'\n")
    crew.configure(execution=crew.config["execution"] | {"pass_env": ["PASSED"]})
    told = results(
        call("write_file", path="a b.txt", content="one\ntwo\n"),
        call("edit_file", path="a b.txt", old="two", new="2"),
        call("shell_exec", command="echo three >>'a b.txt'", needs="gpu"),
        call("read_file", path="a b.txt", offset=2),
        'rm "a b.txt"; echo "${#PASSED} ${#WORK_KEY}"',
        "cat /proc/[0-9]*/cmdline 2>/dev/null | grep -c 'two word[s]'; true",
        options=["--check", "grep -q Done"],
    )
    assert told[2:] == ["[exit code 0]", "2\nthree\n", "18 0", "0"]


def test_a_legacy_file_is_edited_and_read_at_any_size(place, results):
    told = results(
        r"printf 'Tea \2433\r\n' >f",
        call("edit_file", path="f", old="£3\n", new="€4\n"),
        "od -An -tx1 f | tr -d ' '; { yes 123456789 | head -n 1000001; cat f; } >large",
        call("read_file", path="large", offset=1_000_002),
        "rm f large",
    )
    assert told[2:4] == ["5465612080340d0a", "Tea €4\n"]


def test_a_run_that_calls_no_tool_starts_nothing(place, crew, model):
    model.says(lambda asked: f"Held: {place.held()}")
    assert crew.json("run", "Think.")["output"] == "Held: []"
    assert not (crew.path / "places").exists()


@pytest.mark.usefixtures("commands_see_each_other")
def test_a_killed_worker_is_resumed_in_the_same_place(place, crew, model, long):
    mark = '"$NIGHTCREW_SCRATCH/mark"'
    model.follows(
        call("shell_exec", command=f'mkdir -p "$NIGHTCREW_SCRATCH"; echo once >>{mark}; sleep {long}'),
        call("shell_exec", command=f"cat {mark}; {SLEEPERS.format(long)}"),
        "Done.",
    )
    worker = crew.spawn("run", "Work.")
    eventually(lambda: sleeping_here(long)) if place.kind not in OPTED_IN else time.sleep(90)
    worker.kill()
    worker.wait()
    run_id = crew.run_with("interrupted")["id"]
    assert crew.json("runs", "resume", run_id)["status"] == "succeeded"
    unknown, found = model.last.results
    assert "outcome is unknown" in unknown and "sandbox" not in unknown
    assert found.split() == ["once", "0"]
    eventually(lambda: not processes("NIGHTCREW_RUN", run_id))


@pytest.mark.parametrize("place", [kind for kind in (*REAL, *CLOUDS) if kind != "local"], indirect=True)
def test_a_place_that_dies_under_a_command_is_reported_and_made_again(place, results, long):
    if not place.destroy:
        pytest.skip("A real cloud's sandbox is not taken away.")

    def destroy_it_soon(_):
        threading.Thread(target=lambda: (eventually(lambda: sleeping_here(long)), place.destroy())).start()
        return call("shell_exec", command=f"sleep {long}")

    cut, after = results(destroy_it_soon, SLEEPERS.format(long))
    assert "may have taken effect" in cut or "[exit code 137]" in cut
    assert ("sandbox was replaced" in cut or "started again" in cut) == (place.kind != "ssh")
    assert after == "0"


def test_backends_list_and_test(place, crew):
    listed = {each["name"]: each for each in crew.json("backends", "list")}
    assert listed[place.kind]["ready"] and listed[place.kind]["default"], listed
    tried = crew("backends", "test", "--json")
    assert (tried.code, tried.json["status"]) == (0, "ok"), tried
