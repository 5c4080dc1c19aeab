"""`init` and `doctor`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.resources import files
from importlib.util import find_spec

import typer
from sqlalchemy import select

from nightcrew.app import open_home
from nightcrew.cli.common import Json, print_json, print_table, say
from nightcrew.cli.daemon import in_words
from nightcrew.daemon import control
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.models import catalog
from nightcrew.registry import PluginError
from nightcrew.runs import owners, plugins
from nightcrew.runs.feature import Finding
from nightcrew.runs.tables import runs
from nightcrew.text import replace_file

_TEMPLATES = {"config.yaml": "config.template.yaml", ".env": "env.template"}


def init(json: Json = False) -> None:
    """Write a commented config.yaml and a .env into the home. A file that is there is left alone."""
    home = open_home()
    created = [name for name in _TEMPLATES if not (home.path / name).exists()]
    for name in created:
        replace_file(home.path / name, files("nightcrew.config").joinpath(_TEMPLATES[name]).read_text())
    _ = home.db
    model = catalog.default_name(home)
    daily = home.config.budget.daily_usd
    if json:
        return print_json({"home": str(home.path), "created": created, "model": model, "daily_usd": daily})
    for name in _TEMPLATES:
        say(f"{'Wrote' if name in created else 'Kept '} {home.path / name}")
    if model != catalog.NO_KEY_MODEL:
        say(f"The model is {model}.")
    elif find_spec("mistralrs"):
        say(f"The model is {model}. Put a key in .env for a better one.")
    else:
        say("There is no model yet. Put a provider's key in .env, or describe your own server in config.yaml.")
    if "config.yaml" in created:
        say(
            f"Spending is capped at ${daily:g} a day. Change that with `nightcrew budget set "
            "--daily USD`. Under a cap, a model of unknown price needs a `price` in config.yaml; 0 declares it free."
        )
    say('Next: `nightcrew doctor`, then `nightcrew run "What is in this folder?"`.')


def doctor(json: Json = False) -> None:
    """Check the config, database, model, channels and daemon. Spends nothing, and exits 1 if something is broken."""
    home = open_home()
    parts: dict[str, Callable[[], Iterable[Finding]]] = {"database": partial(_basics, home), "plugin": _plugin_tools}
    parts |= {type(feature).__name__.lower(): partial(feature.examine, home) for feature in home.features}
    findings = []
    for subject, examine in parts.items():
        try:
            for finding in examine():
                findings.append(finding)  # one by one, so that those before a fault are kept
        except NightcrewError as error:
            findings.append(Finding(subject, "failed", str(error)))
    healthy = all(finding.status != "failed" for finding in findings)
    if json:
        print_json({"ok": healthy, "checks": [vars(finding) for finding in findings]})
    else:
        print_table(("check", "status", "detail"), [list(vars(finding).values()) for finding in findings])
    raise typer.Exit(0 if healthy else 1)


def _basics(home: Home) -> Iterator[Finding]:
    if home.fault:
        yield Finding("config", "failed", home.fault)
    if home.path.stat().st_mode & 0o077:
        yield Finding("home", "warning", f"Other users can read {home.path}. Run `chmod 700 {home.path}`.")
    else:
        yield Finding("home", "ok", f"{home.path}, in the time zone {home.zone.key}")
    daemon = control.status(home)
    yield Finding("daemon", "ok" if daemon.ticking else "failed" if daemon.pid else "warning", in_words(home, daemon))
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
