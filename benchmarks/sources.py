"""How soon a dropped file or a new mail reaches the model, and what idle sources cost."""

import statistics
import time

import psutil

from benchmarks.harness import QUICK, report, scratch
from nightcrew.jobs import jobs
from tests.chaos.flood import Feed
from tests.support.crew import eventually
from tests.support.dovecot import Dovecot, letter

ROUNDS, SOURCES, IDLE = (1, 20, 10) if QUICK else (9, 200, 900)  # 900 s hold one look at every source


def set_up(crew, dovecot, rest_after):
    mailbox = dovecot.new_account()
    crew.configure(channels={"mail": {"type": "email", "imap_url": mailbox.url}}, daemon={"rest_after": rest_after})
    return mailbox


def watch(crew, name, source):
    jobs.add(crew.home, name=name, watch=source, prompt="Go", cwd=str(crew.work))


def at_rest(daemon):
    children = psutil.Process(daemon.pid).children
    eventually(lambda: not children(), 120)


def latencies(dovecot, *, resting):
    with scratch() as (crew, model):
        mailbox, asked_at = set_up(crew, dovecot, "1s" if resting else "10m"), []
        model.says(lambda _: asked_at.append(time.perf_counter()) or "Done")
        (inbox := crew.work / "inbox").mkdir()
        watch(crew, "files", "files:inbox/*")
        watch(crew, "mail", "mail:mail")
        daemon = crew.daemon()

        def seconds(arrive):
            at_rest(daemon) if resting else time.sleep(0.5)
            asked_at.clear()
            arrive()
            began = time.perf_counter()
            return eventually(lambda: asked_at)[0] - began

        arrivals = {
            "A dropped file": lambda: (inbox / str(time.time())).write_text("Words"),
            "A new mail": lambda: mailbox.receive(letter()),
        }
        seconds(arrivals["A new mail"])  # the first run loads the model layer
        for what, arrive in arrivals.items():
            taken, reach = statistics.median(seconds(arrive) for _ in range(ROUNDS)), 5 if resting else 2
            yield f"{what} to its request{', from rest' * resting}", f"{taken:.2f} s", f"{reach} s", taken < reach


def idle(dovecot):
    with scratch() as (crew, _), Feed() as feed:
        set_up(crew, dovecot, "1s")
        feed.names = [f"item-{number}" for number in range(30)]
        for number in range(SOURCES // 4):
            (crew.work / str(number)).mkdir()
            for source in (f"files:{number}/*", "mail:mail", f"feed:{feed.url}/{number}", "lines:seq 30"):
                watch(crew, f"{source[:4]}-{number}", source)
        daemon = crew.daemon()
        time.sleep(10 if QUICK else 30)  # for its first looks
        at_rest(daemon)
        process = psutil.Process(daemon.pid)
        before = sum(process.cpu_times()[:4])  # with its children's
        time.sleep(IDLE)
        share, size = (sum(process.cpu_times()[:4]) - before) / IDLE, process.memory_info().rss / 1e6
        assert crew.json("runs", "list") == []
    return f"{SOURCES} idle sources, over {IDLE} s", f"{share:.2%} of a core, {size:.0f} MB", "1%", share < 0.01


if __name__ == "__main__":
    with Dovecot() as server:
        report(*latencies(server, resting=False), *latencies(server, resting=True), idle(server))
