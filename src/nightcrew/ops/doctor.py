"""Checking a home. It spends nothing and sends nothing."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from sqlalchemy import select

from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.ops import liveness
from nightcrew.registry import PluginError
from nightcrew.runs import owners, plugins
from nightcrew.runs.feature import Finding, features
from nightcrew.runs.tables import runs


def examine(home: Home) -> list[Finding]:
    parts: dict[str, Callable[[], Iterable[Finding]]] = {"database": partial(_basics, home), "plugin": _plugin_tools}
    parts |= {type(feature).__name__.lower(): partial(feature.examine, home) for feature in features(home)}
    findings = []
    for subject, part in parts.items():
        try:
            for finding in part():
                findings.append(finding)  # one by one, so that those before a fault are kept
        except NightcrewError as error:
            findings.append(Finding(subject, "failed", str(error)))
    return findings


def _basics(home: Home) -> Iterator[Finding]:
    if home.fault:
        yield Finding("config", "failed", home.fault)
    if home.path.stat().st_mode & 0o077:
        yield Finding("home", "warning", f"Other users can read {home.path}. Run `chmod 700 {home.path}`.")
    else:
        yield Finding("home", "ok", f"{home.path}, in the time zone {home.zone.key}")
    daemon = liveness.status(home)
    yield Finding(
        "daemon", "ok" if daemon.ticking else "failed" if daemon.pid else "warning", liveness.in_words(home, daemon)
    )
    yield Finding("database", "ok", home.db.check())
    queued = select(runs.c.queue).where(runs.c.status == "queued").distinct()
    for queue in home.db.values(queued) if home.db.shared else ():
        if owners.is_stranded(home, queue):
            yield Finding("queue", "warning", f"Runs wait for a daemon with {queue}. Start one, or cancel them.")


def _plugin_tools() -> Iterator[Finding]:
    for name in plugins.INSTALLED.names():
        try:
            yield Finding("plugin", "ok", f"The tool {plugins.load(name).name}.")
        except PluginError as error:
            yield Finding("plugin", "failed", str(error))
