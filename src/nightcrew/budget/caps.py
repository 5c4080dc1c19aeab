"""The caps that a call falls under. They are read anew for each call, so a change reaches runs in progress."""

from dataclasses import dataclass
from functools import lru_cache

from nightcrew.budget import ledger
from nightcrew.budget.ledger import Payer
from nightcrew.config.settings import Budget
from nightcrew.home import Home
from nightcrew.policy import personas
from nightcrew.units import format_cost, to_nano

PER_CALL, MAX_COST = "per_call_max_usd", "max_cost"
NAMES = {"daily_usd": "daily", "monthly_usd": "monthly", "lifetime_usd": "lifetime", PER_CALL: "per-call"}


@dataclass(frozen=True)
class Cap:
    key: str
    limit: int
    hard: bool
    persona: str | None = None  # with neither this nor `root`, it is over all personas
    root: str | None = None

    def __str__(self) -> str:
        if self.key == MAX_COST:
            return f"the run's --max-cost of {format_cost(self.limit)}"
        whose = f"for the persona '{self.persona}'" if self.persona else "over all personas"
        return f"the {NAMES[self.key]} cap of {format_cost(self.limit)} {whose}"

    @property
    def mend(self) -> str:
        if self.key == MAX_COST:
            return f"Raise it with `nightcrew runs resume {self.root} --max-cost USD`."
        whose = f" --persona {self.persona}" if self.persona else ""
        return f"Raise it with `nightcrew budget set{whose} --{NAMES[self.key]} USD`."

    def covers(self, persona: str, root: str | None) -> bool:
        """Whether another call counts against it."""
        return self.key != PER_CALL and self.persona in (None, persona) and self.root in (None, root)

    def period(self, home: Home) -> str:
        """The day or month that it now counts. A per-call cap has no period, but is warned of once a day."""
        today = ledger.today(home)
        return {"monthly_usd": f"{today:%Y-%m}", "lifetime_usd": "", MAX_COST: ""}.get(self.key, str(today))


def budget_of(home: Home, persona: str | None) -> Budget:
    """Raises UsageError for a persona that is unknown or broken."""
    if persona is None:
        return home.config.budget
    path = personas.path_of(home, persona)
    stat = path.stat() if path.exists() else None
    return _saved_budget(home, persona, stat and (stat.st_ino, stat.st_mtime_ns, stat.st_size))


@lru_cache(maxsize=64)
def _saved_budget(home: Home, persona: str, stamp: object) -> Budget:
    return personas.load(home, persona).budget


def in_force(home: Home, payer: Payer) -> list[Cap]:
    """The widest come first."""
    caps = []
    for persona in (None, payer.persona):
        budget = budget_of(home, persona)
        limits = {key: getattr(budget, key) for key in NAMES}
        caps += [Cap(key, to_nano(usd), budget.hard_cap, persona) for key, usd in limits.items() if usd is not None]
    if payer.max_cost is not None:
        caps.append(Cap(MAX_COST, to_nano(payer.max_cost), True, root=payer.root))
    return caps


def spent(home: Home, caps: list[Cap]) -> dict[Cap, int]:
    """What is settled against each."""
    periods = {"daily_usd": "today", "monthly_usd": "month", "lifetime_usd": "lifetime"}
    sums = {persona: ledger.spend(home, persona) for persona in {cap.persona for cap in caps if cap.key in periods}}

    def against(cap: Cap) -> int:
        if cap.key in periods:
            return int(getattr(sums[cap.persona], periods[cap.key]))
        return ledger.spend_of_tree(home, cap.root) if cap.key == MAX_COST else 0

    return {cap: against(cap) for cap in caps}
