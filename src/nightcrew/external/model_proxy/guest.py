"""Whoever calls the proxy, and what becomes of their calls to a model."""

from dataclasses import replace

from nightcrew.budget import meter
from nightcrew.budget.ledger import Payer
from nightcrew.budget.metering import PROVIDER_PREAMBLE
from nightcrew.errors import UsageError, unknown
from nightcrew.home import Home
from nightcrew.models import catalog
from nightcrew.models.request import Client, ModelError, OnText, Reply, Request
from nightcrew.policy import personas
from nightcrew.runs.entries import Usage

MODEL = "default"  # what a guest asks for to get its persona's model


def private_memory(agent: str) -> str:
    return f"private:{agent}"


def size_of(request: Request) -> int:
    """No fewer bytes than the model will be sent."""
    return sum(len(repr(part).encode()) for part in (request.system, *request.tools, *request.messages))


class Guest:
    """An agent with a standing token; or, with no name, the holder of the daemon's own."""

    def __init__(self, home: Home, name: str | None, persona: str | None = None) -> None:
        self.home, self.name, self.persona = home, name, persona or personas.active_id(home)

    def models(self) -> dict[str, str]:
        """The names that it may ask for, and the model behind each."""
        home = self.home
        configured = [*catalog.chain(home, None), *home.config.models]
        preferred = personas.load(home, self.persona).model.preferred_model
        return {MODEL: preferred if preferred in configured else configured[0]} | {name: name for name in configured}

    async def ask(self, wanted: str, request: Request, on_text: OnText) -> Reply:
        """Raises ModelError, BudgetError or UsageError. A fallback is tried only while nothing has been streamed."""
        if wanted not in (models := self.models()):
            raise unknown("model", wanted, models)
        first: ModelError | None = None
        begun = False

        def relay(delta: str) -> None:
            nonlocal begun
            if on_text and delta:
                begun = True
                on_text(delta)

        for name in catalog.chain(self.home, models[wanted]):
            # A guest's reply cannot be asked for again with more room, so all of its limit is reserved.
            most = catalog.settings(self.home, name).max_output_tokens or catalog.ASSUMED_OUTPUT_LIMIT
            limit = min(request.max_output_tokens, most)
            try:
                client = catalog.client(self.home, name)
                return await self.pay_for(name, client, replace(request, max_output_tokens=limit), on_text and relay)
            except (ModelError, UsageError) as error:
                fault = error if isinstance(error, ModelError) else ModelError("setup", str(error))
                first = first or ModelError(fault.fault, f"{name}: {fault}", fault.retry_after)
                if begun or fault.fault == "too_long":
                    break
        assert first
        raise first

    async def pay_for(self, name: str, client: Client, request: Request, on_text: OnText) -> Reply:
        quote = meter.Quote(name, client.cost, size_of(request) + PROVIDER_PREAMBLE, request.max_output_tokens)
        ticket = await meter.reserve(self.home, Payer(self.persona), quote)
        usage: Usage | None = Usage()
        try:
            reply = await client.ask(replace(request, max_output_tokens=ticket.output_limit), on_text)
            usage = reply.usage
        except ModelError as error:
            usage = usage if error.billed else None
            raise
        finally:
            meter.settle(self.home, ticket, usage)
        return reply
