"""`workers`."""

from nightcrew.app import open_home
from nightcrew.cli.common import Json, print_json, print_table
from nightcrew.ops.workers import describe


def workers(json: Json = False) -> None:
    """List the live daemons on this database, and the commands that are driving runs."""
    found = describe(open_home())
    if json:
        return print_json(found)
    rows = [(w["host"], w["pid"], w["kind"], ", ".join(w["labels"]) or None, w["running"]) for w in found]
    print_table(("host", "pid", "kind", "labels", "running"), rows, "None. Start one with `nightcrew daemon start`.")
