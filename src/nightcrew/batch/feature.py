from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import bindparam, select

from nightcrew.batch.faults import shared_fault
from nightcrew.batch.records import cost_of_tree
from nightcrew.batch.tables import batches, items
from nightcrew.home import Home
from nightcrew.runs.feature import Feature
from nightcrew.runs.outcome import Failed
from nightcrew.runs.records import Run
from nightcrew.runs.session import Session

if TYPE_CHECKING:
    from nightcrew.batch.background import Service

_RECORD = (
    items.update()
    .where(
        items.c.batch_id == bindparam("batch"), items.c.position == bindparam("at"), items.c.run_id == bindparam("run")
    )
    .values(cost=cost_of_tree(bindparam("run")))
)
_UNLESS_ANSWERED = _RECORD.where(items.c.status.is_distinct_from("succeeded"))
_STATUS = select(batches.c.status).where(batches.c.id == bindparam("id"))


def _schema(session: Session) -> Any:
    """It binds the result, and not the answer to a reply that follows."""
    schema = session.spec.answer_schema or session.spec.notes.get("batch", {}).get("schema")
    ends = (event.data["status"] for event in session.journal.events if event.kind == "end")
    return schema if schema and "succeeded" not in ends else None


class Batches(Feature):
    _service: Service | None = None

    async def prepare(self, session: Session) -> None:
        if schema := _schema(session):
            from nightcrew.batch import answers
            from nightcrew.loop.agent import reviewers

            session.instructions.append(answers.instruction(schema))
            reviewers(session).append(partial(answers.flaw, schema))

    async def verify(self, session: Session, output: str) -> None:
        if schema := _schema(session):
            from nightcrew.batch import answers

            if flaw := answers.flaw(schema, output):
                raise Failed("check", flaw, output)

    def turn_ended(self, home: Home, run: Run) -> None:
        if not (note := run.stored_spec.get("notes", {}).get("batch")):
            return
        # A shared fault is no result: a resume carries the run on. After a reply it cannot, so the failure stands.
        ended = run.result or ({} if shared_fault(home, run) else vars(run))
        result = {key: ended[key] for key in ("status", "output", "error") if key in ended}
        item = {"batch": note["id"], "at": note["index"], "run": run.id}
        if not home.db.execute(_UNLESS_ANSWERED, item | result):
            home.db.execute(_RECORD, item)  # a later turn is a conversation, and adds only its cost
        if home.db.value(_STATUS, {"id": note["id"]}) == "waiting":
            from nightcrew.batch.operations import wake

            wake(home, note["id"])  # to bring its output file up to date

    def takes_over(self, home: Home, run: Run) -> bool:
        if run.cancel or not run.waits_for_person or not (note := run.stored_spec.get("notes", {}).get("batch")):
            return False
        from nightcrew.batch.operations import take_back

        return take_back(home, note["id"], note["index"], run.id)

    async def serve(self, home: Home) -> None:
        from nightcrew.batch.background import Service

        self._service = Service(home)
        await self._service.serve()

    async def drain(self, home: Home) -> None:
        if self._service:
            await self._service.drain()
