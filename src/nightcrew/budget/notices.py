"""Telling a person, once, that a cap is nearly spent, was passed, or refuses calls."""

import time
from collections.abc import Sequence

from sqlalchemy import bindparam, select

from nightcrew.budget import caps
from nightcrew.budget.caps import MAX_COST, PER_CALL, Cap
from nightcrew.budget.ledger import Payer, budget_notices
from nightcrew.delivery import outbox
from nightcrew.delivery.channels import Message
from nightcrew.home import Home
from nightcrew.policy.notices import notify_routes
from nightcrew.runs.lifecycle import id_for
from nightcrew.units import format_cost

WARN_AT_PERCENT = 80
_GIVEN = select(budget_notices).where(budget_notices.c.id == bindparam("id"))


def give(home: Home, payer: Payer, in_force: Sequence[Cap], model: str, cost: int | None) -> list[str]:
    """After a call of that cost has been charged. A new period, or a new amount for the cap, is warned of anew."""
    if cost == 0:
        return []
    given = []
    for cap, spent in caps.spent(home, [cap for cap in in_force if cap.key != MAX_COST]).items():
        if cost is None:
            level, text = f"unpriced {model}", f"The model '{model}' has no known price, so {cap} does not count it."
        elif (used := cost if cap.key == PER_CALL else spent) > cap.limit:
            why = "The provider counted more than was reserved." if cap.hard else "hard_cap is false, so calls go on."
            level, text = "breach", f"Over budget: {format_cost(used)} was spent against {cap}. {why}"
        elif spent and spent * 100 >= cap.limit * WARN_AT_PERCENT:
            level, text = "near", f"Past {WARN_AT_PERCENT}% of {cap}: {format_cost(spent)} is spent."
        else:
            continue
        if once(home, payer, cap, level, text):
            given.append(text)
    return given


def once(home: Home, payer: Payer, cap: Cap, level: str, text: str) -> bool:
    """Whether this is the first notice of its level for the cap's period and amount."""
    notice = id_for(f"budget {cap.persona} {cap.key} {cap.limit} {cap.period(home)} {level}")
    with home.db.write():
        if home.db.row(_GIVEN, {"id": notice}):
            return False
        home.db.execute(budget_notices.insert(), {"id": notice})
        message = Message(notice, "Budget", text, time.time(), {"run_id": payer.run_id})
        outbox.post(home, notify_routes(home), message, kind="budget", run_id=payer.root)
    return True
