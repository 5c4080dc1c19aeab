"""The start of a job's run: its items, its gates, and what they bring to the prompt or the script."""

import asyncio
import re
from collections.abc import Sequence
from functools import partial

from sqlalchemy import RowMapping

from nightcrew.backends.base import backend_of
from nightcrew.documents import media_type
from nightcrew.errors import UsageError
from nightcrew.jobs import changes, commands, items, jobs, prompts, state
from nightcrew.jobs.intake import Intake, SourceDownError
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.watcher import NOTHING_NEW
from nightcrew.runs import blobs
from nightcrew.runs.blobs import Blob
from nightcrew.runs.entries import ItemsTaken
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.outcome import Failed, Outcome
from nightcrew.runs.outputs import shorten
from nightcrew.runs.session import Session
from nightcrew.text import one_line


async def open_slot(session: Session, slot: JobSlot) -> None:
    home, job = session.home, jobs.get(session.home, slot.job)
    if job and job.spec.watch:
        slot = await _with_items(session, job, slot)
    spec, brought = session.spec, slot.input or ""
    outputs = await commands.pass_gates(session, slot, job.seen if job else None)
    if slot.source and not spec.script:
        brought = prompts.as_outside_data(brought, slot.source)
    given = "\n\n".join(filter(None, [brought, *outputs]))
    if spec.script:
        session.spec = spec.but(origin=slot.model_copy(update={"input": given}))
        return
    told = [prompts.render(home, job, spec.prompt, shorten(session, given, commands.GATE_TEXT))]
    if job and slot.when_changed and (before := jobs.stored_text(home, job, "printed")) is not None:
        diff = shorten(session, await asyncio.to_thread(changes.diff, before, outputs[-1]), commands.GATE_TEXT // 2)
        told.append(f"What changed since the last run:\n{prompts.as_outside_data(diff, 'diff')}")
    if job and (kept := state.read(home, job)):
        told.append(f"Your state, as an earlier run left it:\n<job_state>\n{kept}\n</job_state>")
    session.spec = spec.but(prompt="\n\n".join(told))


async def _with_items(session: Session, job: Job, slot: JobSlot) -> JobSlot:
    try:
        texts, files = await (_previewed if session.spec.rehearse else _taken)(session, job)
    except (SourceDownError, UsageError) as error:
        raise Failed("source", str(error)) from None
    if not texts:
        raise Outcome("skipped", "gate", NOTHING_NEW)
    titles = list(map(items.title, texts))
    links = list(dict.fromkeys(re.findall(r"https?://\S+", "\n".join(texts))))
    session.journal.add(ItemsTaken(f"New in the source: {one_line('; '.join(titles), 500)}", titles, links))
    session.spec = session.spec.but(files=files)
    between = "\n\n---\n\n" if any("\n" in text for text in texts) else "\n"
    given = between.join(texts) + "\n" * bool(session.spec.script)
    return slot.model_copy(update={"input": given, "source": str(job.spec.watch).partition(":")[0]})


async def _taken(session: Session, job: Job) -> tuple[list[str], list[Blob]]:
    home, run_id = session.home, session.run.id
    if not items.of_run(home, job, run_id):  # a person has started it, or resumed a look that had failed
        await Intake(home, job.id, job.spec).look_once()
        with session.journal.transaction():
            items.hasten(home, job)
            items.take(home, job, run_id)
    return _content(session, items.of_run(home, job, run_id))


async def _previewed(session: Session, job: Job) -> tuple[list[str], list[Blob]]:
    """What a run would take, which all stays new."""
    if waiting := items.next_in_line(session.home, job, items.WAITING):
        return _content(session, waiting)
    intake = Intake(session.home, job.id, job.spec)
    intake.source.backend = backend_of(session)
    found = (await intake.preview())[: 1 if job.spec.each else items.MOST_ITEMS]
    files = [(data, media_type(data, name), name) for item in found for name, data in item.files]
    attached = [session.journal.attach(*file) for file in files]
    session.journal.commit()  # they are read back before the first model call
    return [item.text for item in found], attached


def _content(session: Session, taken: Sequence[RowMapping]) -> tuple[list[str], list[Blob]]:
    files = [Blob(**file) for item in taken for file in item["files"]]
    for file in files:
        session.journal.stage(partial(blobs.keep, session.home, session.run.id, file.sha256))
    return [item["text"] for item in taken], files
