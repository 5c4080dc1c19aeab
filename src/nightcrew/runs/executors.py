"""Who does a run's work. Each run has one executor, which follows from its options."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BuiltIn:
    """nightcrew's own agent."""


@dataclass(frozen=True)
class Script:
    command: str


@dataclass(frozen=True)
class OutsideAgent:
    """Hermes, OpenCode, or a plugin's."""

    name: str


@dataclass(frozen=True)
class RemoteHost:
    alias: str


Executor = BuiltIn | Script | OutsideAgent | RemoteHost
