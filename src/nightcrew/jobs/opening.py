"""The start of a job's run: its items, its gates, and what they bring to the prompt or the script."""

import asyncio
from functools import partial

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
    home, journal, run_id = session.home, session.journal, session.run.id
    if not items.of_run(home, job, run_id):  # a person has started it, or resumed a look that had failed
        await _look(session, job)
    if not (taken := items.of_run(home, job, run_id)):
        raise Outcome("skipped", "gate", NOTHING_NEW)
    texts, files = [item["text"] for item in taken], [Blob(**file) for item in taken for file in item["files"]]
    for file in files:
        journal.stage(partial(blobs.keep, home, run_id, file.sha256))
    titles = list(map(items.title, texts))
    journal.add(ItemsTaken(f"New in the source: {one_line('; '.join(titles), 500)}", titles))
    session.spec = session.spec.but(files=files)
    between = "\n\n---\n\n" if any("\n" in text for text in texts) else "\n"
    given = between.join(texts) + "\n" * bool(session.spec.script)
    return slot.model_copy(update={"input": given, "source": str(job.spec.watch).partition(":")[0]})


async def _look(session: Session, job: Job) -> None:
    try:
        await Intake(session.home, job.id, job.spec).look_once()
    except (SourceDownError, UsageError) as error:
        raise Failed("source", str(error)) from None
    with session.journal.transaction():
        items.hasten(session.home, job)
        items.take(session.home, job, session.run.id)
