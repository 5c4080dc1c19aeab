from contextlib import AbstractAsyncContextManager, nullcontext

from sqlalchemy import bindparam, func, select

from nightcrew.batch.records import cost_of_tree
from nightcrew.batch.tables import batches, items
from nightcrew.home import Home
from nightcrew.runs.faults import shared_fault
from nightcrew.runs.feature import Feature
from nightcrew.runs.origins import BatchItem
from nightcrew.runs.records import Run
from nightcrew.runs.scope import Scope
from nightcrew.runs.scopes import Everything
from nightcrew.runs.spec import this_machine

_RECORD = (
    items.update()
    .where(
        items.c.batch_id == bindparam("batch"), items.c.position == bindparam("at"), items.c.run_id == bindparam("run")
    )
    .values(cost=cost_of_tree(bindparam("run")))
)
_UNLESS_ANSWERED = _RECORD.where(items.c.status.is_distinct_from("succeeded"))
_STATUS = select(batches.c.status).where(batches.c.id == bindparam("id"))


_AWAITED = select(func.count()).where(
    (batches.c.wake_at <= bindparam("until")) | (batches.c.background & batches.c.owner.is_not(None)),
    batches.c.queue.like(bindparam("queue")),
)


class Batches(Feature):
    def turn_ended(self, home: Home, run: Run) -> None:
        if not isinstance(origin := run.spec.origin, BatchItem):
            return
        # A shared fault is no result: a resume carries the run on. After a reply it cannot, so the failure stands.
        ended = run.result or ({} if shared_fault(home, run) else vars(run))
        result = {key: ended[key] for key in ("status", "output", "error") if key in ended}
        item = {"batch": origin.batch, "at": origin.index, "run": run.id}
        if not home.db.execute(_UNLESS_ANSWERED, item | result):
            home.db.execute(_RECORD, item)  # a later turn is a conversation, and adds only its cost
        if home.db.value(_STATUS, {"id": origin.batch}) == "waiting":
            from nightcrew.batch.operations import wake

            wake(home, origin.batch)  # to bring its output file up to date

    def takes_over(self, home: Home, run: Run) -> bool:
        if run.cancel or not run.waits_for_person or not isinstance(origin := run.spec.origin, BatchItem):
            return False
        from nightcrew.batch.operations import take_back

        return take_back(home, origin.batch, origin.index, run.id)

    def beside(self, scope: Scope) -> AbstractAsyncContextManager[object]:
        if not isinstance(scope, Everything):
            return nullcontext()
        from nightcrew.batch.background import in_worker

        return in_worker(scope)

    def backlog(self, home: Home, until: float) -> int:
        queue = f"machine:{this_machine()}" if home.db.shared else "%"
        return int(home.db.value(_AWAITED, {"until": until, "queue": queue}))
