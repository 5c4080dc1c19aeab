"""An outside agent behind the Agent seam.

Each run serves the model proxy itself, under the daemon too. So a call is charged in the run's own journal, a refusal
ends the run whatever the agent makes of it, and the token dies with the run.
"""

import asyncio
from itertools import count
from typing import Any, NoReturn

from nightcrew.backends.ending import kill_marked
from nightcrew.budget import metering
from nightcrew.budget.meter import BudgetError
from nightcrew.external.acp.client import AcpAgent
from nightcrew.external.agents import launch, state
from nightcrew.external.agents.recipe import recipe
from nightcrew.external.agents.replay import ReplayingPermits
from nightcrew.external.model_proxy.guest import MODEL, Guest, size_of
from nightcrew.external.model_proxy.private import receiving
from nightcrew.models import catalog
from nightcrew.models.request import Client, ModelError, OnText, Reply, Request
from nightcrew.runs.entries import ModelFault, ModelReply
from nightcrew.runs.outcome import Failed
from nightcrew.runs.session import Call, Session
from nightcrew.text import one_line

ATTEMPTS = 5  # in a row. OpenCode would try for ever
CUT_OFF = "The reply was cut off at the output limit. Raise max_output_tokens."


class _RunGuest(Guest):
    def __init__(self, session: Session) -> None:
        super().__init__(session.home, session.spec.agent, session.spec.persona)
        self._session, self.permits = session, ReplayingPermits(session)
        self.stop, self.end = self.permits.stop, self.permits.end
        self.faults: list[str] = []  # since the last good reply
        self._asked = count()
        self.answered = self._has_tools = False

    def models(self) -> dict[str, str]:
        return {MODEL: self._session.spec.model or catalog.default_name(self.home)}

    async def ask(self, wanted: str, request: Request, on_text: OnText) -> Reply:
        try:
            if not self.stop.done():
                request = self.permits.told(request)
                self._session.checkpoint()
                if next(self._asked) >= (limit := self._session.spec.max_iterations):
                    raise Failed("max_iterations", f"The agent reached its limit of {limit} model calls.")
                reply = self.permits.held_back(request) or await super().ask(MODEL, request, on_text)
                self._has_tools |= bool(request.tools)
                if request.tools or not self._has_tools:  # and so not a summary or the like, made on the side
                    self.faults, self.answered = [CUT_OFF] if reply.finish == "length" else [], not reply.calls
                return self.permits.heard(reply)
        except ModelError as error:
            self.faults.append(str(error))
            self._session.journal.write(ModelFault(str(error), error.fault))
            if error.fault not in ("setup", "refused") and len(self.faults) < ATTEMPTS:
                raise
            self.end(Failed("model_error", str(error)))
        except BudgetError as error:
            self.end(metering.refusal(self._session, error))
        except Exception as error:
            self.end(error)
        await _for_ever()

    async def pay_for(self, name: str, client: Client, request: Request, on_text: OnText) -> Reply:
        session = self._session
        reply, ticket = await metering.ask(session, name, client, request, size_of(request), on_text)
        session.journal.write(ModelReply("", [], name, reply.usage))  # the words come over ACP
        if reply.finish == "length" and (refusal := ticket.cut_off()):
            raise refusal
        return reply


async def _for_ever() -> NoReturn:
    """An agent that is being stopped gets no error, which it would keep in its session or pass off as its answer."""
    while True:
        await asyncio.Event().wait()


async def work(session: Session) -> str:
    home, spec = session.home, session.spec
    install, guest = state.usable(home, spec.agent), _RunGuest(session)
    workdir, marks = spec.local_path(spec.workdir), {"NIGHTCREW_RUN": session.run.id}
    if session.resumed:
        await asyncio.to_thread(kill_marked, marks)  # the agent that a killed worker left behind
        guest.permits.close()
    with state.in_use(home, install):
        try:
            # Its own tools are out of our sight, so the whole turn counts as one changing call.
            async with session.around(Call(session, "turn", spec.agent, {})), receiving(guest) as access:
                agent = AcpAgent(
                    recipe(spec.agent).title,
                    [str(install.program(home)), "acp"],
                    launch.environment(home, spec.agent, *access) | marks | {"PWD": str(workdir)},
                    workdir=str(workdir),
                    cwd=workdir,
                    preface="\n\n".join(session.instructions),
                    permits=guest.permits,
                )
                answer = await _unless_stopped(asyncio.create_task(agent(session)), guest)
        finally:
            await asyncio.to_thread(kill_marked, marks)
            guest.permits.close()
    if guest.faults:
        raise Failed("model_error", guest.faults[-1])
    if not guest.answered:  # Hermes passes its own errors off as answers
        raise Failed("agent", f"{agent.name} ended before its model had answered. It said: {one_line(answer, 600)}")
    return answer


async def _unless_stopped(turn: asyncio.Task[str], guest: _RunGuest) -> str:
    try:
        either: list[asyncio.Future[Any]] = [turn, guest.stop]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if guest.stop.done():
            raise guest.stop.result()
        if guest.faults and isinstance(turn.exception(), Failed):
            raise Failed("model_error", guest.faults[-1])
        return turn.result()
    finally:
        guest.end(Exception())
        turn.cancel()
        await asyncio.gather(turn, return_exceptions=True)
