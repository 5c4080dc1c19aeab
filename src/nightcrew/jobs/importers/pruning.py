"""Removing the jobs that came from a file or folder, and are gone from it."""

from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.jobs.importers.imported_job import ImportedJob
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.spec import leader_in


def gone(stored: dict[str, Job], found: list[ImportedJob], place: str) -> list[Job]:
    """Followers come before their leaders. Raises UsageError if one cannot go."""
    if unread := next((job for job in found if job.left_out), None):
        raise UsageError(f"--prune needs every job to be readable, and '{unread.name}' is not: {unread.notes[0]}")
    leaders = {name: leader_in(job.stored_spec) for name, job in stored.items()}
    leaders |= {job.name: leader_in(job.options) for job in found}
    going = {name for name, job in stored.items() if job.imported_from == place} - {job.name for job in found}
    for name, leader in leaders.items():
        if name not in going and str(leader) in going:
            raise UsageError(f"'{leader}' cannot be pruned, as it starts '{name}'. Nothing was imported.")

    def depth(name: str) -> int:
        return 1 + depth(leaders[name]) if leaders[name] in going else 0

    return [stored[name] for name in sorted(going, key=lambda name: (-depth(name), name))]


def remove(home: Home, going: list[Job]) -> None:
    for job in going:
        with home.db.write():
            if jobs.get(home, job.id):
                jobs.remove(home, job.id)
