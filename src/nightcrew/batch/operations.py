"""What can be done with a batch, short of driving it."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from sqlalchemy import ColumnElement, case, exists, select

from nightcrew import documents
from nightcrew.batch import records, steps, template
from nightcrew.batch.inputs import Input
from nightcrew.batch.output import Output, check_free, reserve
from nightcrew.batch.records import Batch
from nightcrew.batch.tables import PARTIAL, batches, items
from nightcrew.config.fields import Count, Strict
from nightcrew.errors import ConflictError, StoreError, UsageError
from nightcrew.home import Home
from nightcrew.models import catalog
from nightcrew.runs import dispatch, lifecycle, owners
from nightcrew.runs.executors import BuiltIn
from nightcrew.runs.outcome import OPEN
from nightcrew.runs.spec import PROMPT_LIMIT, RunSpec
from nightcrew.runs.tables import runs

ITEM_LIMIT = 1_000_000
MOST_CONCURRENT = 500
DOUBTS_SHOWN = 5
DRIVER_START = 10.0


class Options(Strict):
    concurrency: Annotated[int, Field(ge=1, le=MOST_CONCURRENT)] = 5
    limit: Count | None = None
    output: Path | None = None
    overwrite: bool = False


@dataclass(frozen=True)
class Plan:
    """A batch that has passed every check that costs nothing."""

    spec: RunSpec
    input: Input
    total: int
    options: Options
    output: Path | None
    doubts: list[str]


def plan(home: Home, spec: RunSpec, given: Input, options: Options, schema: dict[str, Any] | None = None) -> Plan:
    """Read the input through once. Raises UsageError, and writes nothing."""
    spec = lifecycle.admit(home, spec).but(answer_schema=schema)
    output = options.output and spec.local_path(str(options.output)).resolve()
    if output:
        sources = given.items() if given.files else [given.source]
        if any(output == spec.local_path(name).resolve() for name in sources):
            raise UsageError(f"{output} is the input too. Name another file for the output.")
        check_free(output, overwrite=options.overwrite)
    spec = spec if given.files else spec.but(prompt=template.naming_item(spec.prompt))
    if not (total := sum(1 for _ in _checked(spec, given, options.limit))):
        raise UsageError(f"{given.source} is empty: it has no items.")
    doubts = _unreadable(spec, given, total) if given.files else [*given.doubts.values()]
    if len(doubts) > DOUBTS_SHOWN:
        doubts[DOUBTS_SHOWN:] = ["There are more like these."]
    return Plan(spec, given, total, options, output, doubts)


def _checked(spec: RunSpec, given: Input, limit: int | None) -> Iterator[Any]:
    for index, item in enumerate(islice(given.items(), limit)):
        if index >= ITEM_LIMIT:
            raise UsageError(f"{given.source} has more than the limit of {ITEM_LIMIT:,} items. Split it.")
        if len(template.fill(spec.prompt, item, index, ITEM_LIMIT)) > PROMPT_LIMIT:
            raise UsageError(f"Item {index} makes a prompt longer than the limit of {PROMPT_LIMIT:,} characters.")
        yield item


def _unreadable(spec: RunSpec, given: Input, total: int) -> list[str]:
    """Such a file fails by itself. If all would, the glob is wrong."""
    faults = {}
    for index, name in enumerate(islice(given.items(), total)):
        try:
            documents.check(spec.local_path(name))
        except UsageError as error:
            faults[index] = str(error)
    if len(faults) == total:
        raise UsageError(faults[0])
    return [f"Item {index} could not be read: {fault}" for index, fault in faults.items()]


def create(home: Home, planned: Plan, *, background: bool) -> Batch:
    """Store a batch, which shows only once it is whole. One that is not for the background is the caller's to drive."""
    spec, given, batch_id = planned.spec, planned.input, os.urandom(6).hex()
    require_a_model(home, spec)
    if spec.label not in (None, *home.config.daemon.labels) and not spreads(home, spec, background, given.files):
        raise UsageError(
            "This batch stays on its machine: only one that is detached, in a cluster, and not of files can spread. "
            f"Start it on a machine with '{spec.label}' in daemon.labels."
        )
    row = {
        "id": batch_id,
        "spec": home.env.mask(spec.model_dump(mode="json", exclude_defaults=True)),
        **home.env.mask({"source": given.source, "files": given.files, "fields": given.fields}),
        "doubts": home.env.mask(planned.doubts),
        "queue": f"machine:{spec.machine}",
        "total": planned.total,
        "concurrency": planned.options.concurrency,
        "output": planned.output and str(planned.output),
        "created_at": time.time(),
    }
    _sweep(home)
    home.db.execute(batches.insert(), row | {"status": PARTIAL, "background": background, "owner": owners.me(home)})
    try:
        _add_items(home, batch_id, planned)
        with home.db.write():
            if not home.db.row(select(batches.c.id).where(batches.c.id == batch_id, batches.c.owner.is_not(None))):
                raise ConflictError("This command stood still for so long that its batch was dropped. Run it again.")
            if planned.output:
                _take(home, planned.output, overwrite=planned.options.overwrite)
            change(home, batch_id, **{"owner": None} | _queued(home, background))
            return _announce(home, batch_id)
    except BaseException:
        with suppress(StoreError):
            left = batches.update().where(batches.c.id == batch_id, batches.c.status == PARTIAL)
            home.db.execute(left.values(owner=None))
        raise


def _add_items(home: Home, batch_id: str, planned: Plan) -> None:
    count = 0
    for page in steps.pages(_checked(planned.spec, planned.input, planned.total)):
        masked = enumerate(home.env.mask(page), count)
        rows = [{"batch_id": batch_id, "position": at, "item": item} for at, item in masked]
        with home.db.step():
            home.db.execute(items.insert(), rows)
        count += len(rows)
    if count < planned.total:
        raise UsageError(f"{planned.input.source} changed while it was read. Try again when it is written.")


def _sweep(home: Home) -> None:
    for _ in steps.sweep(home):
        pass


def require_a_model(home: Home, spec: RunSpec) -> None:
    if isinstance(spec.executor, BuiltIn):
        catalog.require_a_model(home, spec)


def resume(home: Home, batch_id: str, options: Options, *, background: bool, retry_failed: bool = False) -> Batch:
    """Make a batch ready to go on. Only the options that were given replace its own."""
    batch = _idle(home, batch_id)
    changes = _queued(home, background=False)
    if "concurrency" in options.model_fields_set:
        changes["concurrency"] = options.concurrency
    if path := str(options.output.expanduser().resolve()) if options.output else batch.output:
        file = Output(home, batch, path)
        if options.overwrite or path != batch.output:
            with home.db.write():
                _idle(home, batch.id)
                _take(home, Path(path), overwrite=options.overwrite)
        file.check_ours()
        changes |= {"output": path, "digest": file.digest()}
    with home.db.write():
        batch = _idle(home, batch.id)
        change(home, batch.id, **changes)  # it is ours while its items are reset
    redone = ["failed", "cancelled"] if retry_failed else ["cancelled"] if batch.cancel else []
    for stretch in steps.stretches(home, batch.id, items.c.status.in_(redone)) if redone else ():
        with home.db.step():
            home.db.execute(
                items.update()
                .where(stretch, items.c.status.in_(redone))
                .values(attempt=items.c.attempt + 1, earlier_cost=items.c.earlier_cost + items.c.cost, cost=0)
                .values(run_id=None, status=None, output=None, error=None)
            )
    with home.db.write():
        change(home, batch.id, **{"owner": None, "cancel": False} | _queued(home, background))
        return _announce(home, batch.id)


def _idle(home: Home, batch_id: str) -> Batch:
    batch = records.get(home, batch_id)
    if batch.owner:
        raise ConflictError(f"Batch {batch.id} is running. See `nightcrew batch status {batch.id}`.")
    if not is_here(home, batch):
        raise ConflictError(f"Batch {batch.id} has its files on {batch.queue}. Resume it there.")
    return batch


def cancel(home: Home, batch_id: str) -> Batch:
    """Start no more items, and end those that have begun. The batch is cancelled once a runner has cleaned up."""

    def end(*which: ColumnElement[bool]) -> None:
        begun = select(items.c.run_id).where(items.c.batch_id == batch_id, *records.BEGUN, *which)
        still_open = (runs.c.root.in_(begun), runs.c.status.in_(OPEN), ~runs.c.cancel)
        home.db.execute(runs.update().where(*still_open).values(cancel=True))

    # Any number of items may wait for a person. Those in flight are few, and end with the batch, so that none follows.
    waits = exists().where(runs.c.id == items.c.run_id, runs.c.status == "waiting")
    for stretch in steps.stretches(home, batch_id, *records.BEGUN, waits):
        with home.db.step():
            end(stretch)
    with home.db.write():
        batch = records.get(home, batch_id)
        if batch.finished_at:
            raise ConflictError(f"Batch {batch.id} is over already: it {batch.status}.")
        end()
        change(home, batch.id, cancel=True)
        return batch if batch.owner else wake(home, batch.id)


def fail_item(home: Home, batch_id: str, index: int, error: str) -> None:
    """For a fault that its run could not record."""
    item = (items.c.batch_id == batch_id, items.c.position == index, items.c.status.is_(None))
    with home.db.write():
        lifecycle.interrupt(home, runs.c.root.in_(select(items.c.run_id).where(*item)))
        home.db.execute(items.update().where(*item).values(status="failed", error=home.env.mask(error)))


def claim(home: Home, batch_id: str) -> bool:
    """Become the batch's runner, unless it has one. A queued batch's owner is the command that hands it over."""
    me, status = owners.me(home), batches.c.status
    left = batches.c.owner.is_(None) & (batches.c.wake_at.is_not(None) | (status == "interrupted"))
    free = batches.update().where(batches.c.id == batch_id, (status == "queued") | (batches.c.owner == me) | left)
    return bool(home.db.execute(free.values(status="running", error=None, wake_at=None, owner=me)))


def wake(home: Home, batch_id: str) -> Batch:
    change(home, batch_id, **_queued(home, background=True))
    return _announce(home, batch_id)


def take_back(home: Home, batch_id: str, index: int, run_id: str) -> bool:
    """Leave an answered item to its batch's runner, so that many which are answered at once keep its concurrency.

    False if no runner will come, as after Ctrl-C. The item then goes on by itself.
    """
    unsettled = (items.c.batch_id == batch_id, items.c.position == index, items.c.run_id == run_id, *records.BEGUN)
    with home.db.write():
        if not home.db.row(select(items.c.run_id).where(*unsettled)):
            return False
        batch = records.get(home, batch_id)
        if batch.status in ("waiting", "queued") and not batch.owner and not owners.is_stranded(home, batch.queue):
            if not batch.wake_at or time.time() - batch.wake_at > DRIVER_START:  # else one is on its way
                wake(home, batch.id)
        elif not (batch.owner and owners.is_alive(home, batch.owner)):
            return False
        leave_to_runner(home, run_id)
    return True


def leave_to_runner(home: Home, run_id: str) -> None:
    """Make an answered item ready with no time to wake, so that no dispatcher takes it."""
    parked = (runs.c.id == run_id, runs.c.status == "waiting", runs.c.reason.is_(None))
    home.db.execute(runs.update().where(*parked).values(status="queued", error=None, wake_at=None))


def spreads(home: Home, spec: RunSpec, background: bool, files: bool) -> bool:
    """Whether its items go to the cluster's queue, so that the batch's runner only keeps count."""
    return home.db.shared and background and not files and not spec.queue.startswith("machine:")


def is_here(home: Home, batch: Batch) -> bool:
    return not home.db.shared or batch.queue in owners.queues_here(home)


def change(home: Home, batch_id: str, **columns: Any) -> None:
    home.db.execute(batches.update().where(batches.c.id == batch_id).values(**columns))


def reap(home: Home) -> None:
    """Mark the batches of dead runners as interrupted. Those that nobody was watching are queued to go on."""
    for owner in home.db.values(select(batches.c.owner).where(batches.c.owner.is_not(None))):
        if not owners.is_alive(home, owner):
            lifecycle.reap(home)
            wake_at = case((batches.c.background | batches.c.cancel, time.time()))
            dead = batches.update().where(batches.c.owner == owner, batches.c.status != PARTIAL)
            home.db.execute(dead.values(status="interrupted", owner=None, wake_at=wake_at))


def _queued(home: Home, background: bool) -> dict[str, Any]:
    runner = {"wake_at": time.time()} if background else {"wake_at": None, "owner": owners.me(home)}
    return {"status": "queued", "error": None, "finished_at": None, "background": background, **runner}


def _announce(home: Home, batch_id: str) -> Batch:
    """See that a batch in the background gets a runner: the daemon, or else a process that ends with it."""
    batch = records.get(home, batch_id)
    if batch.wake_at:
        detached = dispatch.needs_a_process(home, batch.queue)
        home.db.after_commit(dispatch.Spawn(home, ("batch", "work", batch_id)) if detached else home.wakeup.notify)
    return batch


def _take(home: Home, path: Path, *, overwrite: bool) -> None:
    for other in records.newest(home, batches.c.output == str(path), batches.c.status == "running"):
        if other.owner and owners.is_alive(home, other.owner):
            raise ConflictError(f"Batch {other.id} is writing {path}. Name another file, or cancel that batch.")
    reserve(path, overwrite=overwrite)
