"""`init` and `doctor`."""

from importlib.resources import files
from importlib.util import find_spec

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import Json, print_json, print_table, say
from nightcrew.models import catalog
from nightcrew.ops.doctor import examine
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
    if model != catalog.no_key_model():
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
    findings = examine(open_home())
    healthy = all(finding.status != "failed" for finding in findings)
    if json:
        print_json({"ok": healthy, "checks": [vars(finding) for finding in findings]})
    else:
        print_table(("check", "status", "detail"), [list(vars(finding).values()) for finding in findings])
    raise typer.Exit(0 if healthy else 1)
