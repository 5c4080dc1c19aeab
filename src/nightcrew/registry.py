"""Tables of names that import lazily: one for each seam."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Generic, TypeVar, cast

from nightcrew.errors import UsageError, unknown

T = TypeVar("T")


class PluginError(UsageError):
    """Another package's part cannot be used."""


@dataclass(frozen=True)
class Registry(Generic[T]):
    """Built-ins, and what other packages add under the entry-point group `nightcrew.<kind>s`, as `module:name`."""

    kind: str
    built_in: dict[str, str]

    def names(self) -> list[str]:
        return list(self.built_in | _installed(self.kind))

    def load(self, name: str) -> T:
        target = self.built_in.get(name) or _installed(self.kind).get(name)
        if target is None:
            raise unknown(self.kind, name, self.names())
        try:
            return cast(T, resolve_name(target))
        except Exception as error:
            if name in self.built_in:
                raise
            raise PluginError(
                f"The plugin {self.kind} '{name}' ({target}) cannot be loaded: {error!r}. "
                "Mend or uninstall its package, and restart the daemon if one runs."
            ) from error


@cache
def _installed(kind: str) -> dict[str, str]:
    return {entry.name: entry.value for entry in entry_points(group=f"nightcrew.{kind}s")}
