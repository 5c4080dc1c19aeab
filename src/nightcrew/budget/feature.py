from collections.abc import Iterator

from nightcrew.budget import caps, meter
from nightcrew.budget.ledger import Payer
from nightcrew.budget.notices import WARN_AT_PERCENT
from nightcrew.home import Home
from nightcrew.policy import personas
from nightcrew.runs.feature import Feature, Finding
from nightcrew.runs.session import Session
from nightcrew.store.group_commit import in_shared_commit
from nightcrew.units import format_cost


class Budgets(Feature):
    """The loop meters its own calls, through `metering`."""

    async def prepare(self, session: Session) -> None:
        if session.resumed:  # its last worker may have died in a call
            await in_shared_commit(session.home.db, lambda: meter.charge_abandoned(session.home))

    def has_unstored(self, root: str) -> bool:
        from nightcrew.budget import metering

        return metering.has_unstored(root)

    def examine(self, home: Home) -> Iterator[Finding]:
        in_force = caps.in_force(home, Payer(personas.active_id(home)))
        if not in_force:
            yield Finding("budget", "ok", "No cap is set. Set one with `nightcrew budget set --daily USD`.")
        for cap, spent in caps.spent(home, in_force).items():
            if cap.key != caps.PER_CALL:
                near = spent * 100 >= cap.limit * WARN_AT_PERCENT
                yield Finding("budget", "warning" if near else "ok", f"{format_cost(spent)} is spent of {cap}.")
