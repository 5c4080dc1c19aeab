"""Other programs let jobs share a name, or give them none. Here each needs one that the next import finds again."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from itertools import count
from typing import Any

from nightcrew.jobs.importers.imported_job import ImportedJob
from nightcrew.jobs.importers.native import options_of
from nightcrew.jobs.jobs import Job

Task = Callable[[Mapping[str, Any]], Hashable]


def by_text(options: Mapping[str, Any]) -> Hashable:
    return options.get("prompt") or options.get("script")


def named_apart(found: list[ImportedJob], stored: Mapping[str, Job], task: Task = by_text) -> list[ImportedJob]:
    """Namesakes are NAME, NAME-2 and so on. `task` tells what a job does, whatever its schedule."""
    wishes: dict[str, list[ImportedJob]] = defaultdict(list)
    for job in found:
        wishes[job.name].append(job)
    families: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for name, old in stored.items():
        if (wish := name if name in wishes else re.sub(r"-\d+$", "", name)) in wishes:
            families[wish][name] = options_of(old)
    surplus = []
    for wish, namesakes in wishes.items():
        unclaimed, new = dict(families[wish]), namesakes
        new = _reunite(new, unclaimed, lambda options: (task(options), options.get("schedule")))
        new = _reunite(new, unclaimed, task)
        claimed = families[wish].keys() - unclaimed.keys()
        numbered = (f"{wish}-{n}" if n > 1 else wish for n in count(1))
        for job in new:
            job.name = next(name for name in numbered if name not in claimed and (name == wish or name not in wishes))
            unclaimed.pop(job.name, None)
        tasks = {task(job.options) for job in namesakes if not job.left_out}
        surplus += [_surplus(stored[name]) for name, options in unclaimed.items() if task(options) in tasks]
    return found + [job for job in surplus if stored[job.name].status == "active"]


def _reunite(found: list[ImportedJob], unclaimed: dict[str, dict[str, Any]], mark: Task) -> list[ImportedJob]:
    """Give each job the name of a stored one with the same mark. Returns those that got none."""
    names, rest = defaultdict(list), []
    for name in sorted(unclaimed, key=lambda name: (len(name), name), reverse=True):
        names[mark(unclaimed[name])].append(name)
    for job in found:
        if same := names.get(mark(job.options)):
            job.name = same.pop()
            del unclaimed[job.name]
        else:
            rest.append(job)
    return rest


def _surplus(old: Job) -> ImportedJob:
    job = ImportedJob(old.name, options_of(old) | {"conversation": old.conversation})
    job.hold("The file now has its task fewer times, and this is the one that went. Remove it, or resume it.")
    return job
