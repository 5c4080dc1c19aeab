"""Where a model may send a command or a subagent."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from nightcrew.backends.auto import NEEDS, AutoBackend
from nightcrew.backends.base import BACKENDS, Backend, backend_class, backend_of
from nightcrew.errors import NightcrewError, suggest, unknown
from nightcrew.home import Home
from nightcrew.runs.session import Session
from nightcrew.runs.spec import RunSpec

_SET_UP_ALREADY = ("local", "sandbox", "docker", "auto")


def configured(home: Home) -> list[str]:
    """The backends that need no settings, those that config.yaml has a section for, and its default."""
    execution = home.config.execution
    named = {*_SET_UP_ALREADY, *execution.model_fields_set, execution.backend.partition(":")[0]}
    return [kind for kind in BACKENDS.names() if kind in named]


@asynccontextmanager
async def for_needs(session: Session, needs: str | list[str] | None) -> AsyncIterator[Backend]:
    """Where a command with these needs runs. Only `auto` moves it. Raises NightcrewError if nothing meets them."""
    backend = backend_of(session)
    if not isinstance(backend, AutoBackend):
        yield backend
        return
    words = set(re.findall(r"\w+", str(needs).lower())) & NEEDS.keys()
    if len(words) > 1:
        raise NightcrewError(f"Nothing was run. Give one need, not {' and '.join(sorted(words))}.")
    kind, place = await backend.meeting(*words) if words else ("local", backend)
    try:
        yield place
    finally:
        session.remarks.append(f"ran on {kind}")


def for_subagent(home: Home, parent_spec: RunSpec, wanted: str | None) -> str:
    """The backend of a subagent whose parent's model asked for `wanted`. Raises NightcrewError if it may not."""
    parent = parent_spec.backend or home.config.execution.backend
    parent_kind = parent.partition(":")[0]
    if not wanted or wanted in (parent, parent_kind):
        return parent
    kind, _, image = wanted.partition(":")
    if kind not in BACKENDS.names():
        raise unknown("backend", kind, configured(home))
    if parent_kind not in ("local", "auto", kind):
        raise NightcrewError(f"This run is on {parent_kind}, and so are its subagents. Leave `backend` out.")
    if kind not in (parent_kind, *configured(home)):
        raise NightcrewError(f"The backend {kind} is not configured. Choose from: {', '.join(configured(home))}.")
    if image and kind != "docker":
        raise NightcrewError(f"Only docker takes an image. Write just '{kind}'.")
    if image and image not in (images := home.config.execution.docker.images):
        raise NightcrewError(f"The image '{image}' is not in execution.docker.images. {suggest(image, images)}")
    return wanted


def workdir_for(home: Home, parent_spec: RunSpec, backend: str) -> str | None:
    """A subagent's workdir: its parent's, unless it goes to another machine, where that path means nothing."""
    spec = parent_spec.but(backend=backend)
    stays = backend == parent_spec.backend or backend_class(spec).local_workdir(home, spec)
    return parent_spec.workdir if stays else None
