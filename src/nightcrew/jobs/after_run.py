"""What follows from the end of a job's run: a retry, or else what the job has seen, its alerts and its chain."""

import shlex
import time
from typing import Any

from sqlalchemy import bindparam, select

from nightcrew.delivery import outbox
from nightcrew.delivery.feature import about, answer, is_silent
from nightcrew.delivery.routes import resolve_routes
from nightcrew.home import Home
from nightcrew.jobs import items, jobs, slots, state
from nightcrew.jobs.commands import CUT_SHORT
from nightcrew.jobs.jobs import Job
from nightcrew.runs import attachments, blobs, journal, lifecycle, records
from nightcrew.runs.entries import GatePassed, TurnEnd, UserMessage
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.records import Run
from nightcrew.runs.tables import runs
from nightcrew.text import clip, counted, one_line
from nightcrew.units import format_time

FIRST_PAUSE, LONGEST_PAUSE = 5.0, 600.0
REMIND_AFTER = 23 * 3600.0  # just under a day, so that a daily job's reminder is never a moment too early
KEPT_OUTPUT = 50_000
_RETRIED_AS = select(runs.c.id).where(runs.c.retry == bindparam("id")).limit(1)


def after_slot(home: Home, run: Run, slot: JobSlot) -> None:
    if run.status == "succeeded" and (slot.retry or home.db.row(_RETRIED_AS, {"id": run.id})):
        home.db.execute(runs.update().where(runs.c.retry == run.id).values(recovered=True))
    if not (job := jobs.get(home, slot.job)) or _retry(home, job, run, slot):
        return
    blamed = items.settle(home, job, run) if job.spec.watch else []
    if aside := [items.title(item["text"]) for item in blamed if item["status"] == "aside"]:
        _tell_of_set_aside(home, job, run, aside)
    # An item's next try follows in seconds, unless it has to wait for a due time or a person.
    tried_again = blamed and not (aside or job.spec.schedule or slot.by_hand)
    if run.status in ("succeeded", "failed") and not tried_again:
        _close_slot(home, jobs.change(home, job, alerted_at=time.time()) if aside else job, run, slot)
    if job.spec.watch and (job := jobs.get(home, slot.job)):
        items.offer(home, job)


def _close_slot(home: Home, job: Job, run: Run, slot: JobSlot) -> None:
    if run.started_at and run.reason != "gate" and not slot.by_hand and job.spec.times and not _had_ended(home, run):
        job = jobs.change(home, job, ran=job.ran + 1)
        if job.slots_left <= 0:
            job = jobs.change(home, job, status="done", next_at=None)
    if run.status == "succeeded":
        state.commit(home, job, run)
        for _, gate in journal.read_kind(home, GatePassed, runs.c.id == run.id) if slot.when_changed else ():
            if gate.seen:
                job = jobs.change(home, job, seen=gate.seen, printed=blobs.as_text(home, gate.output).replace("\0", ""))
    _record_result(home, job, run)


def source_is_back(home: Home, job: Job) -> None:
    """Send the recovery notice here: a source with nothing new starts no run that would send it."""
    failed = records.newest(home, runs.c.job_id == job.id, runs.c.status == "failed", limit=1)
    if job.failures and failed and failed[0].reason == "source":
        _alert(home, job, failed[0], "recovery", f"Job {job.name} has recovered: its source can be read again.")
        jobs.change(home, job, failures=0, alerted_at=None)


def after_chat_turn(home: Home, run: Run) -> None:
    """A turn that a task began is that task's run."""
    message = journal.read_last(home, run.id, UserMessage)
    if run.status in ("succeeded", "failed") and message and message.job and (job := jobs.get(home, message.job)):
        if run.status == "succeeded":
            routes = [route for route in resolve_routes(job.spec.run.output, job.spec.run) if route.kind != "log"]
            outbox.post(home, routes, answer(home, run, "result"), kind="result", run_id=run.id)
        _record_result(home, job, run)


def _had_ended(home: Home, run: Run) -> bool:
    """Whether it is a failed run that was resumed, whose slot has been counted already."""
    return len(journal.read_kind(home, TurnEnd, runs.c.id == run.id)) > 1


def _retry(home: Home, job: Job, run: Run, slot: JobSlot) -> bool:
    tried = slot.retry
    futile = run.started_at is None or run.reason in ("budget", "approval_expired") or run.error == CUT_SHORT
    if run.status != "failed" or futile or slot.by_hand or tried >= job.spec.retries or job.status == "paused":
        return False
    wake_at = time.time() + min(FIRST_PAUSE * 2**tried, LONGEST_PAUSE)
    spec = job.run_spec(**slot.model_dump(exclude={"job"}) | {"retry": tried + 1})
    items.pass_on(home, job, run.id, lifecycle.id_for(key := f"retry {run.id}"))
    again = slots.submit(home, spec, key, wake_at=wake_at, due_at=run.due_at, **job.stamp)
    home.db.execute(runs.update().where((runs.c.id == run.id) | (runs.c.retry == run.id)).values(retry=again.id))
    return True


def _record_result(home: Home, job: Job, run: Run) -> None:
    if run.status == "failed":
        return _count_failure(home, job, run)
    output, now = "" if is_silent(run) else run.output or "", time.time()
    if job.failures:
        _alert(home, job, run, "recovery", f"Job {job.name} has recovered, after {counted(job.failures, 'failure')}.")
    said = {"last_output": clip(output, KEPT_OUTPUT)} if output else {}
    began = now if job.conversation == run.id else run.started_at
    jobs.change(home, job, failures=0, alerted_at=None, succeeded_at=began, **said)
    files = list(attachments.of_last_turn(home, run.id).values())
    _start_followers(home, job, run, "after", input=output, files=files)


def _start_followers(home: Home, job: Job, run: Run, option: str, **brought: Any) -> None:
    for follower in jobs.followers(home, job):
        key, now = f"job {follower.id} {option} {run.id} {job.conversation and run.epoch}", time.time()
        with slots.unit(home, follower, key, now):
            if follower.stored_spec.get(option) and follower.status == "active" and now <= follower.spec.ends_at:
                slots.fill(home, follower, key, now, **brought)


def _count_failure(home: Home, job: Job, run: Run) -> None:
    job, now = jobs.change(home, job, failures=job.failures + 1), time.time()
    if job.alerted_at is None or abs(now - job.alerted_at) > REMIND_AFTER:
        jobs.change(home, job, alerted_at=now)
        news = "failed" if job.failures == 1 else f"is still failing, with {counted(job.failures, 'failure')} in a row"
        text = f"Job {job.name} {news} ({run.reason}): {clip(run.error or '', 1500)}"
        when = format_time(now, job.zone)  # after an outage of the channel, it may arrive after the recovery notice
        _alert(home, job, run, "alert", f"{text}\n\nThat was on {when}. See `nightcrew runs show {run.id}`.")
    cause = f"Job {job.name} failed ({run.reason}) in run {run.id}: {clip(run.error or '', KEPT_OUTPUT)}"
    _start_followers(home, job, run, "after_failure", input=cause, source="failed run")


def _tell_of_set_aside(home: Home, job: Job, run: Run, titles: list[str]) -> None:
    what = "an item" if len(titles) == 1 else f"{len(titles):,} items"
    text = f"Job {job.name} has set aside {what} that failed: {one_line('; '.join(titles), 500)}"
    how = f"To try again: `nightcrew cron items {shlex.quote(job.name)} --retry`."
    _alert(home, job, run, "set_aside", f"{text}\n\n{clip(run.error or 'It was cancelled.', 1500)}\n\n{how}")


def _alert(home: Home, job: Job, run: Run, kind: str, text: str) -> None:
    outbox.post(home, job.spec.alert_routes, about(run, kind, text), kind=kind, run_id=run.id)
