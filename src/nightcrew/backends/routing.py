"""Which backends and images a model may choose."""

from nightcrew.backends.base import BACKENDS
from nightcrew.errors import NightcrewError, suggest, unknown
from nightcrew.home import Home
from nightcrew.runs.spec import RunSpec

_NEEDS_NO_SETTINGS = ("local", "sandbox", "docker", "auto")


def configured(home: Home) -> list[str]:
    """The backends that need no settings, those that config.yaml has a section for, and its default."""
    execution = home.config.execution
    named = {*_NEEDS_NO_SETTINGS, *execution.model_fields_set, execution.backend.partition(":")[0]}
    return [kind for kind in BACKENDS.names() if kind in named]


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
