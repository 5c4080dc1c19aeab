from nightcrew.backends.base import Backend, backend_class, backend_of
from nightcrew.home import Home
from nightcrew.runs.feature import Feature
from nightcrew.runs.session import Session
from nightcrew.runs.spec import RunSpec


class Backends(Feature):
    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        if spec.host:  # the backend is then the other machine's business
            return spec
        spec = spec.but(backend=spec.backend or home.config.execution.backend)
        return backend_class(spec).admit(home, spec)

    async def release(self, session: Session, final: bool) -> None:
        left_by_earlier_worker = final and session.resumed and not session.spec.host
        if Backend in session.kept or left_by_earlier_worker:
            await backend_of(session).close(final=final)
