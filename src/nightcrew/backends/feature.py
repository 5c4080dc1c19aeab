import asyncio
from collections.abc import Iterable

from nightcrew.backends import maintenance, routing
from nightcrew.backends.base import Backend, backend_of
from nightcrew.home import Home
from nightcrew.runs.entries import BackendUsed, every
from nightcrew.runs.feature import ON_THIS_MACHINE, Feature, Finding
from nightcrew.runs.session import Session
from nightcrew.runs.spec import RunSpec

SWEEP_SECONDS = 600


class Backends(Feature):
    executors = ON_THIS_MACHINE

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        return maintenance.admit(home, spec.but(backend=spec.backend or home.config.execution.backend))

    async def release(self, session: Session, final: bool) -> None:
        left_by_earlier_worker = final and session.resumed
        if Backend in session.kept or left_by_earlier_worker:
            await backend_of(session).close(final=final)
            # Where no daemon runs, this is the only sweep.
            if final and not session.scope.background:
                for kind in {used.backend for used in every(BackendUsed, session.journal.turn())}:
                    await maintenance.sweep(session.home, kind)

    async def serve(self, home: Home) -> None:
        while True:
            await maintenance.sweep(home)
            await asyncio.sleep(SWEEP_SECONDS)

    def examine(self, home: Home) -> Iterable[Finding]:
        """The default, and those that config.yaml has settings for."""
        execution = home.config.execution
        names = [kind for kind in routing.configured(home) if kind in execution.model_fields_set]
        for found in asyncio.run(maintenance.standings(home, list(dict.fromkeys([execution.backend, *names])))):
            subject = f"backend {found.name}"
            yield Finding(subject, "ok" if found.ready else "failed" if found.default else "warning", found.detail)
