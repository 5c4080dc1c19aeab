"""This machine, but for the commands whose `needs` send them elsewhere."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from nightcrew.backends.base import BACKENDS, BackendError, Tenant
from nightcrew.backends.local import LocalBackend
from nightcrew.errors import NightcrewError, UsageError
from nightcrew.runs.entries import ModelReply, every

if TYPE_CHECKING:
    from nightcrew.backends.far import Far

NEEDS = {"gpu": ("modal",), "isolation": ("docker", "sandbox"), "remote": ("ssh",)}
_KINDS = [kind for kinds in NEEDS.values() for kind in kinds]


class AutoBackend(LocalBackend):
    def __init__(self, tenant: Tenant) -> None:
        super().__init__(tenant)
        self._tenant = tenant
        self._places: dict[str, Far] = {}

    async def check(self) -> str:
        routes = []
        for need, kinds in NEEDS.items():
            set_up = []
            for kind in kinds:
                with suppress(UsageError):
                    set_up.append(self._admitted(kind).kind)
            routes.append(f"{need} goes to {' or else '.join(set_up)}" if set_up else f"{need} is not set up")
        return "; ".join(routes) + "."

    async def meeting(self, need: str) -> tuple[str, "Far"]:
        """The first place that meets the need and starts. A run keeps to one that it has used."""
        faults = []
        for kind in [kind for kind in NEEDS[need] if self._tenant.has_used(kind, this_turn=True)] or NEEDS[need]:
            try:
                place = self._admitted(kind)
                await place.ready()
                return kind, place
            except (UsageError, BackendError) as error:
                faults.append(f"{kind}: {error}")
        raise NightcrewError("\n".join([f"Nothing was run, because no backend can meet the need '{need}'.", *faults]))

    async def kill(self, tag: str) -> None:
        await super().kill(tag)
        if session := self._tenant.session:
            calls = (call for reply in every(ModelReply, session.journal.entries) for call in reply.calls)
            args = next((call.args for call in calls if call.key == tag), None)
            if isinstance(args, dict) and args.get("needs"):
                for kind in self._used():
                    await self._place(kind).kill(tag)

    async def close(self, *, final: bool) -> None:
        await super().close(final=final)
        faults = []
        for kind in {*self._places, *self._used()}:
            try:
                await self._place(kind).close(final=final)
            except NightcrewError as error:
                faults.append(str(error))
        if faults:
            raise NightcrewError(" ".join(faults))

    def _used(self) -> list[str]:
        return [kind for kind in _KINDS if self._tenant.has_used(kind, this_turn=True)]

    def _admitted(self, kind: str) -> "Far":
        place = self._place(kind)
        place.admit(place.home, place.spec)
        if kind in NEEDS["gpu"] and not place.home.config.execution.modal.gpu:
            raise UsageError("Set execution.modal.gpu in config.yaml.")
        return place

    def _place(self, kind: str) -> "Far":
        if kind not in self._places:
            tenant = self._tenant
            workdir = tenant.spec.workdir if kind in NEEDS["isolation"] else None  # it is a folder of this machine
            spec = tenant.spec.but(backend=kind, workdir=workdir)
            self._places[kind] = cast("Far", BACKENDS.load(kind)(replace(tenant, spec=spec)))
        return self._places[kind]
