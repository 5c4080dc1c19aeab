"""From a model's name to its settings and its client. Only `client` loads the model layer."""

import asyncio
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import get_args
from weakref import WeakKeyDictionary

from nightcrew.config.environment import PROVIDER_KEYS
from nightcrew.config.fields import parse
from nightcrew.config.settings import Model, Provider
from nightcrew.errors import UsageError, suggest, unknown
from nightcrew.home import Home
from nightcrew.models.request import Client
from nightcrew.runs.executors import BuiltIn, OutsideAgent
from nightcrew.runs.feature import ON_THIS_MACHINE, Feature, Finding
from nightcrew.runs.spec import RunSpec

NO_KEY_MODEL = "local:HuggingFaceTB/SmolLM3-3B"
SMALLER_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULTS = {
    "anthropic": "anthropic:claude-sonnet-5-5",
    "openai": "openai:gpt-6.1-terra",
    "google": "google:gemini-3.8-flash",
    "openrouter": "openrouter:anthropic/claude-sonnet-5.5",
}
ASSUMED_OUTPUT_LIMIT = 16_384
_OUTPUT_LIMITS = {r"gpt-[5-9](?!.*chat)": 128_000, r"o[134]": 100_000, r"gemini-(2\.5|[3-9])": 65_536}
# A client's connections belong to one event loop.
_clients: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[tuple[str, str | None], Client]] = WeakKeyDictionary()


class Models(Feature):
    executors = ON_THIS_MACHINE

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        for name in chain(home, spec.model):
            settings(home, name)
        return spec

    def examine(self, home: Home) -> Iterator[Finding]:
        for name in chain(home, None):
            model = require_usable(home, name)
            if model.provider == "local":
                yield Finding("model", "warning", f"{name} is good for a first look only. Add a key for real work.")
            else:
                yield Finding("model", "ok", f"{name} ({model.provider}, {model.name})")


def default_name(home: Home) -> str:
    keyed = (name for provider, name in DEFAULTS.items() if _environment_key(home, provider))
    return home.config.model or next(keyed, None) or no_key_model()


def no_key_model() -> str:
    """One that is on this machine already comes first, so that no job stops to download gigabytes."""
    if not find_spec("mistralrs"):
        return NO_KEY_MODEL
    from huggingface_hub.constants import HF_HUB_CACHE

    for name in (NO_KEY_MODEL, SMALLER_MODEL):
        folder = Path(HF_HUB_CACHE, "models--" + name.removeprefix("local:").replace("/", "--"))
        if any(folder.glob("snapshots/*/model*.safetensors")):
            return name
    return NO_KEY_MODEL


def chain(home: Home, preferred: str | None) -> list[str]:
    """The models to try, in order."""
    return list(dict.fromkeys([preferred or default_name(home), *home.config.fallback_models]))


def settings(home: Home, name: str) -> Model:
    if name in home.config.models:
        return home.config.models[name]
    provider, _, model = name.partition(":")
    if not model:
        hint = suggest(name, [*home.config.models, *DEFAULTS.values()])
        raise UsageError(f"Unknown model '{name}': it is neither a key of `models` nor provider:name. {hint}")
    if provider not in get_args(Provider):
        raise unknown("model provider", provider, get_args(Provider))
    return parse(Model, {"provider": provider, "name": model})


def require_usable(home: Home, name: str) -> Model:
    """The model's settings, once all that it needs on this machine is there. Raises UsageError."""
    model = settings(home, name)
    if model.provider == "local" and not all(map(find_spec, ("mistralrs", "ml_dtypes", "safetensors"))):
        raise UsageError(
            f"No model is set up. Put a key such as ANTHROPIC_API_KEY in {home.path}/.env, describe your own server "
            "under `models` in config.yaml, or run `pip install 'nightcrew[local]'` for a small model on this machine."
        )
    if model.provider == "openai-compatible" and not model.base_url:
        raise UsageError(f"The model '{name}' needs a `base_url` under `models` in config.yaml.")
    if re.search("[^!-~]", key := api_key(home, model) or ""):
        raise UsageError(f"The key of the model '{name}' holds a space, a curly quote or the like. Paste it again.")
    if not key and model.provider in PROVIDER_KEYS and not model.base_url:
        raise UsageError(f"The model '{name}' needs a key. Set {PROVIDER_KEYS[model.provider][0]} in {home.path}/.env.")
    return model


def api_key(home: Home, model: Model) -> str | None:
    return model.api_key or _environment_key(home, model.provider)


def _environment_key(home: Home, provider: str) -> str | None:
    return next(filter(None, map(home.env.variables.get, PROVIDER_KEYS.get(provider, ()))), None)


def client(home: Home, name: str) -> Client:
    model = require_usable(home, name)
    made = _clients.setdefault(asyncio.get_running_loop(), {})
    if (key := (repr(model), api_key(home, model))) not in made:
        if model.provider == "local":
            from nightcrew.models.local import LocalClient

            made[key] = LocalClient(model)
        else:
            from nightcrew.models.hosted import HostedClient

            made[key] = HostedClient(model, key[1], home.env.variables)
    return made[key]


async def connect(home: Home, name: str) -> None:
    """Have the model's client find its context window, if it must ask the server. Raises ModelError."""
    if find_window := getattr(client(home, name), "find_window", None):
        await find_window()


def output_limit(model: Model) -> int:
    """A server whose limit is lower says so, and its client then keeps to that."""
    if model.max_output_tokens:
        return model.max_output_tokens
    if (name := model.name.rpartition("/")[2]).startswith("claude"):
        from pydantic_ai.profiles.anthropic import anthropic_model_profile

        known = (anthropic_model_profile(name.replace(".", "-")) or {}).get("anthropic_max_output_tokens")
    else:
        known = next((limit for start, limit in _OUTPUT_LIMITS.items() if re.match(start, name)), None)
    return known if isinstance(known, int) else ASSUMED_OUTPUT_LIMIT


def require_a_model(home: Home, spec: RunSpec) -> None:
    """Raises UsageError at once for a run that is sure to find no model to ask."""
    if not home.config.fallback_models and isinstance(spec.executor, BuiltIn | OutsideAgent):
        require_usable(home, spec.model or default_name(home))
