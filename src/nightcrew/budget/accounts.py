"""Showing and changing budgets. With no persona, it is the budget over all personas."""

from collections.abc import Mapping
from datetime import timedelta
from io import StringIO
from typing import Any

from nightcrew.budget import ledger, meter
from nightcrew.budget.caps import budget_of
from nightcrew.config.fields import parse
from nightcrew.config.load import settings_writer
from nightcrew.config.settings import Budget
from nightcrew.errors import ConflictError, UsageError
from nightcrew.home import Home
from nightcrew.policy import personas
from nightcrew.policy.guard import refuse_inside_a_run
from nightcrew.runs import lifecycle, records
from nightcrew.runs.outcome import OPEN
from nightcrew.runs.records import Run
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.text import read_text, replace_file
from nightcrew.units import NANO, to_nano


def show(home: Home, persona: str | None = None) -> dict[str, Any]:
    """hal0's shape. `unpriced_calls` is there only if the spend leaves some out."""
    budget = {
        key: value for key in Budget.model_fields if (value := getattr(budget_of(home, persona), key)) is not None
    }
    meter.charge_abandoned(home)
    spend = ledger.spend(home, persona)
    spent = {"daily_usd": spend.today, "monthly_usd": spend.month, "lifetime_usd": spend.lifetime}
    return {
        "budget": budget,
        "spend": dict(zip(("today_usd", "mtd_usd", "lifetime_usd"), (n / NANO for n in spent.values()), strict=True)),
        "remaining": {key: max(to_nano(budget[key]) - spent[key], 0) / NANO for key in spent if key in budget},
    } | ({"unpriced_calls": spend.unpriced_calls} if spend.unpriced_calls else {})


def spend_by_day(home: Home, persona: str | None = None, days: int = 30) -> list[dict[str, Any]]:
    """`day` and `cost_usd` for each of the last days, oldest first."""
    first = ledger.today(home) - timedelta(days - 1)
    spent = ledger.spend_by_day(home, persona, first)
    dates = (str(first + timedelta(offset)) for offset in range(days))
    return [{"day": day, "cost_usd": spent.get(day, 0) / NANO} for day in dates]


def replace(home: Home, persona: str | None, caps: Mapping[str, Any]) -> dict[str, Any]:
    """Make these the only caps."""
    return change(home, persona, dict.fromkeys(Budget.model_fields) | dict(caps))


def change(home: Home, persona: str | None, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Set the keys that are given, and remove those that are None. The rest of the file stays as it is."""
    refuse_inside_a_run("change a budget")
    checked = parse(Budget, {key: value for key, value in changes.items() if value is not None})
    values = {key: None if value is None else getattr(checked, key) for key, value in changes.items()}
    with home.db.write():  # so that two changes at once both stand
        if persona is None:
            _edit_config(home, values)
        else:
            _edit_persona(home, persona, values)
    return show(home, persona)


def change_max_cost(home: Home, root: Run, usd: str) -> None:
    """Give a run that is about to go on, and its open subagents, another --max-cost."""
    refuse_inside_a_run("change a budget")
    if root.spec.host:
        raise UsageError(f"This run's --max-cost is kept on {root.spec.host}, and cannot be changed from here.")
    if root.status == "running":
        raise ConflictError(f"Run {root.id} is running. Its --max-cost can be changed once it has stopped.")
    cap = {"max_cost": parse(RunSpec, {"max_cost": usd}).max_cost}
    with home.db.write():
        for run in records.newest(home, runs.c.root == root.id, runs.c.status.in_(OPEN)):
            lifecycle.change(home, run.id, spec=run.stored_spec | cap)


def _edit_persona(home: Home, persona: str, values: dict[str, Any]) -> None:
    import tomlkit

    personas.load(home, persona)
    document: Any = tomlkit.parse(personas.text_of(home, persona))
    if "budget" not in document["persona"]:
        inline = isinstance(document["persona"], tomlkit.items.InlineTable)
        document["persona"]["budget"] = tomlkit.inline_table() if inline else tomlkit.table()
    for key, value in values.items():
        if value is None:
            document["persona"]["budget"].pop(key, None)
        else:
            document["persona"]["budget"][key] = value
    replace_file(personas.path_of(home, persona), tomlkit.dumps(document))


def _edit_config(home: Home, values: dict[str, Any]) -> None:
    from ruamel.yaml.comments import CommentedMap
    from ruamel.yaml.util import load_yaml_guess_indent

    path, yaml = home.path / "config.yaml", settings_writer()
    text = read_text(path) if path.exists() else ""
    _, indent, offset = load_yaml_guess_indent(text)
    yaml.indent(mapping=indent if offset is None else None, sequence=indent, offset=offset)
    document, written = yaml.load(text), StringIO()
    if document is None:  # a round trip drops a file of comments alone
        document = CommentedMap()
        written.write(f"{text.rstrip()}\n".lstrip())
    budget = document["budget"] = document.get("budget") or CommentedMap()
    budget.update({key: value for key, value in values.items() if value is not None})
    orphans = [note for key, value in values.items() if value is None for note in _remove(budget, key)]
    keys = list(document)
    following = keys[keys.index("budget") + 1 :]
    if not budget:
        orphans = _remove(document, "budget") + orphans
    if following:
        notes = document.ca.items.setdefault(following[0], [None] * 4)
        notes[1], orphans = orphans + (notes[1] or []), []
    if document:
        yaml.dump(document, written)
    else:
        orphans = [*((document.ca.comment or [None, None])[1] or []), *orphans, *document.ca.end]
    replace_file(path, written.getvalue() + "".join(note.value for note in orphans))


def _remove(mapping: Any, key: str) -> list[Any]:
    """Take a key out, and return the comments that ruamel would drop with it: all those up to the next key."""
    slots = mapping.ca.items.pop(key, [])
    mapping.pop(key, None)
    notes = [note for slot in slots if slot for note in (slot if isinstance(slot, list) else [slot])]
    for note in notes:
        note.value, note.column = note.value.removeprefix("\n"), 0
    return notes
