"""Loading the providers' API types as they are used. Their SDKs define thousands, and a run needs a few dozen."""

import ast
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

PACKAGES = ("openai.types.", "anthropic.types.", "anthropic.resources.")


def install() -> None:
    """For nightcrew's own processes. A program that imports nightcrew keeps its SDKs as they are."""
    sys.meta_path.insert(0, _Finder)
    # httpx does without its own command line if that cannot be imported, which spares rich, click and pygments.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if f"{name}.".startswith(PACKAGES) else None
        if spec and spec.submodule_search_locations and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _LazyPackage(name, spec.loader.path)
        return spec


class _LazyPackage(SourceFileLoader):
    """An `__init__.py` that only re-exports names is not run. Each name is imported at its first use."""

    def exec_module(self, module: ModuleType) -> None:
        sources: dict[str, tuple[str, str]] = {}
        for statement in ast.parse(self.get_data(self.path)).body:
            match statement:
                case ast.ImportFrom(module=str(source), names=names, level=level) if names[0].name != "*":
                    sources |= {name.asname or name.name: ("." * level + source, name.name) for name in names}
                case ast.Assign(targets=[ast.Name("__all__")], value=ast.List() as listed):
                    vars(module)["__all__"] = ast.literal_eval(listed)
                case _:
                    return super().exec_module(module)

        def load(name: str) -> object:
            if name not in sources:
                raise AttributeError(f"module '{self.name}' has no attribute '{name}'")
            source, real_name = sources[name]
            return vars(module).setdefault(name, getattr(import_module(source, self.name), real_name))

        vars(module)["__getattr__"] = load
