"""`demo`: the main job from end to end, with nothing canned."""

import asyncio
import tempfile
from json import dumps
from pathlib import Path

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import Json, say, tell
from nightcrew.cli.run import report
from nightcrew.cli.watch import progress_lines
from nightcrew.config.load import read_yaml
from nightcrew.daemon import control
from nightcrew.delivery.sender import Sender
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.models import catalog
from nightcrew.runs import follow, owners, records
from nightcrew.runs.entries import Entry
from nightcrew.runs.records import Run
from nightcrew.text import replace_file

PROMPT = "Run `df -h .` and tell me in one sentence how much disk space is available."


def demo(json: Json = False) -> None:
    """Schedule a job in a scratch home, start the daemon, and watch it run. Uses your model if you have one."""
    home = _scratch_home(open_home())
    model = catalog.require_usable(home, catalog.default_name(home))
    tell(f"Home:  {home.path}\nModel: {model.name}", "cyan")
    if model.provider == "local":
        from nightcrew.models.local import download

        tell("No key was found, so this is a small model on this machine: slow, and good for a first look only.")
        download(model.name)
    result = home.path / "disk-report.md"
    tell(f"Daemon started, as process {control.start(home).pid}.", "cyan")
    try:
        options = {"prompt": PROMPT, "tools": ["shell_exec"], "max_iterations": 5, "output": f"file:{result}"}
        job = jobs.add(home, name="disk-report", schedule="in 2s", cwd=str(home.path), **options)
        tell(f"Job {job.name}: {job.schedule.words}.\n  {PROMPT}", "cyan")
        run = asyncio.run(_watch(home))
    finally:
        control.stop(home, now=True)
    code = report(home, run, json=json)
    if result.exists() and not json:
        say(f"The result was appended to {result}")
    raise typer.Exit(code)


def _scratch_home(own: Home) -> Home:
    """It has the user's models and keys, and none of their jobs, channels or data."""
    path = Path(tempfile.mkdtemp(prefix="nightcrew-demo-"))
    written = read_yaml(own.path / "config.yaml") if (own.path / "config.yaml").exists() else None
    kept = {
        key: value
        for key, value in (written or {}).items()
        if key in ("model", "fallback_models", "models", "timezone")
    }
    replace_file(path / "config.yaml", dumps(kept | {"server": {"port": 0}}))
    if (own.path / ".env").exists():
        (path / ".env").symlink_to(own.path / ".env")
    return open_home(path)


async def _watch(home: Home) -> Run:
    while not (found := records.newest(home, limit=1)):
        if not owners.daemon_runs(home):
            raise NightcrewError(f"The daemon ended. See {home.path / 'logs'}.")
        await asyncio.sleep(0.1)
    tell(f"Run {found[0].id} has started.", "cyan")
    async for news in follow.follow(home, found[0].id, through_outages=False):
        for line in progress_lines(news) if isinstance(news, Entry) else ():
            tell(line)
    await Sender(home).flush()
    return records.get(home, found[0].id)
