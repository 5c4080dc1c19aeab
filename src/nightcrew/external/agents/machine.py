"""The install's state machine. It saves a checkpoint after each phase, and goes on from there."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from nightcrew.errors import ConflictError, NightcrewError
from nightcrew.external.agents import cards, launch, service, state
from nightcrew.external.agents.phases import Work
from nightcrew.external.agents.recipe import NAMES
from nightcrew.external.agents.state import PHASES, Install, Phase, State, Step
from nightcrew.external.model_proxy import tokens
from nightcrew.home import Home
from nightcrew.locks import try_lock

# A successor proves itself first, and takes over before the phases that others can see.
_TAKING_OVER: tuple[Phase, ...] = ("toolchain", "provision_venv", "configure", "smoke_test", "register", "enable")


@dataclass(frozen=True)
class Options:
    repair: bool = False
    dry_run: bool = False
    offline: bool = False
    skip: Sequence[str] = ()
    progress: Callable[[Phase, str, str], None] = lambda phase, status, detail: None
    output: Callable[[str], None] = lambda line: None


@contextmanager
def alone(home: Home) -> Iterator[None]:
    if not (lock := try_lock(home.path / "agents.lock")):
        raise ConflictError("Another `nightcrew agent` command is changing the install. Wait for it to end.")
    with lock:
        yield


def converge(home: Home, now: State, install: Install, options: Options) -> dict[Phase, str]:
    """Do the phases that are due, and return what became of each. `install` may be new, or either one of `now`."""
    skipped = set(map(state.check_phase, options.skip))
    succeeds = now.current is not None and now.current is not install and now.current.is_usable(home)
    if succeeds and skipped & {"provision_venv", "configure"}:
        raise ConflictError("A new copy cannot take over without provision_venv and configure. Do not skip them.")
    work = Work(home, install, options.offline, options.output)
    plan = _plan(work, skipped, _TAKING_OVER if succeeds else PHASES)
    if "toolchain" not in skipped and "due" in (plan["toolchain"], plan["provision_venv"]):
        work.toolchain()
    if options.dry_run:
        return plan
    now.current, now.successor = (now.current, install) if succeeds else (install, None)
    state.save(home, now)
    for phase, standing in plan.items():
        if now.current and now.successor and phase == "register":
            if now.current.name == install.name:
                install.keeper = now.current.keeper  # so that skipping `enable` does not stop its service
            now.current, now.successor = install, None
        if standing == "due":
            _do(work, now, phase, options)
        else:
            if install.phases[phase].status != "done":
                install.phases[phase] = Step(status="skipped", at=time.time())
            options.progress(phase, standing, "")
        state.save(home, now)
    sweep(home, now)
    return plan | {phase: "done" for phase, standing in plan.items() if standing == "due"}


def _plan(work: Work, skipped: set[Phase], order: Sequence[Phase]) -> dict[Phase, str]:
    steps = work.install.phases
    due = {phase for phase in order if steps[phase].status != "done" or not work.still_holds(phase)}
    if due & {"provision_venv", "configure"}:
        due.add("smoke_test")
    return {phase: "skipped" if phase in skipped else "due" if phase in due else "unchanged" for phase in order}


def _do(work: Work, now: State, phase: Phase, options: Options) -> None:
    home, install = work.home, work.install
    log = partial(state.log, home, install.name, phase)

    def say(line: str) -> None:
        log(line)
        options.output(line)

    install.phases[phase] = Step()
    state.save(home, now)
    options.progress(phase, "started", "")
    try:
        if phase in ("enable", "smoke_test") and not install.is_usable(home):
            raise NightcrewError("It needs provision_venv and configure, which were skipped.")
        detail = Work(home, install, work.offline, say).do(phase)
    except (NightcrewError, OSError) as error:
        log(f"Failed: {error}")
        install.phases[phase] = Step(status="failed", at=time.time(), detail=home.env.mask(str(error)))
        mend = "Once that is mended, `nightcrew agent bootstrap` goes on from there."
        if now.successor and now.current:
            now.successor, mend = None, f"{now.current.name} {now.current.version} stays in place."
        state.save(home, now)
        sweep(home, now)
        raise NightcrewError(f"{phase} failed: {install.phases[phase].detail}\n{mend}") from None
    log(detail)
    install.phases[phase] = Step(status="done", at=time.time(), detail=detail)
    options.progress(phase, "done", detail)


def sweep(home: Home, now: State, *, keep_card: bool = False) -> None:
    """Remove what belongs to no install, but for an agent's HOME and memory, and for programs that still run."""
    installs = [install for install in (now.current, now.successor) if install]
    for name in set(NAMES) - {install.name for install in installs}:
        if (token := launch.token_file(home, name)).exists():
            service.disable(home, name)
            state.shim(home, name).unlink(missing_ok=True)
            if not keep_card:
                cards.withdraw(home, name)
            tokens.revoke(home, token.read_text().strip())
            token.unlink()
    for folder in state.folder(home).glob("programs/*"):
        if all(folder.name != install.id for install in installs) and not state.is_in_use(folder):
            shutil.rmtree(folder, ignore_errors=True)
