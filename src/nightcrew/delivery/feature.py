from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import Any

from sqlalchemy import exists

from nightcrew.delivery import outbox
from nightcrew.delivery.channels import Message, open_channel
from nightcrew.delivery.routes import Route, check_routes, resolve_routes
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs import attachments
from nightcrew.runs.feature import Feature, Finding
from nightcrew.runs.lifecycle import id_for
from nightcrew.runs.records import Run
from nightcrew.runs.scope import Scope
from nightcrew.runs.session import Session
from nightcrew.runs.spec import SILENT, RunSpec
from nightcrew.runs.tables import runs
from nightcrew.store.database import in_pages
from nightcrew.text import clip

QUIET = f"If there is nothing worth telling the user, answer with just {SILENT}, and nothing is sent."


class Delivery(Feature):
    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        check_routes(home, spec.output, spec)
        return spec

    async def prepare(self, session: Session) -> None:
        if session.spec.quiet:
            session.instructions.append(QUIET)

    def finished(self, home: Home, run: Run) -> None:
        if run.status == "succeeded" and run.spec.output:
            routes = resolve_routes(run.spec.output, run.spec)
            if run.reply_to:  # a chat answers in the thread where it was asked, and not also where it began
                asked_on = Route.of(run.reply_to).channel[0]
                routes = [route for route in routes if (route.kind, route.channel[0]) != ("notify", asked_on)]
            message = answer(home, run, "result")
            silent = is_silent(run) and bool(message.text.strip() or not message.files)  # a file alone is a result
            outbox.post(home, routes, message, kind="result", run_id=run.id, suppressed=silent)
        elif run.status == "failed" and run.background and run.spec.output and not (run.job or run.is_chat):
            routes = [route for route in resolve_routes(run.spec.output, run.spec) if route.kind == "notify"]
            text = f"A run failed ({run.reason}): {clip(run.error or '', 1500)}\n\nSee `nightcrew runs show {run.id}`."
            outbox.post(home, routes, about(run, "alert", text), kind="alert", run_id=run.id)

    def turn_ended(self, home: Home, run: Run) -> None:
        """Whoever wrote from a chat service hears how the turn ended. What goes there anyway is not queued twice."""
        if not run.reply_to:
            return
        if run.status == "succeeded":
            message = answer(home, run, kind := "reply" if run.result else "result")
        else:
            message = about(run, kind := "reply", f"That {run.status}: {run.error}" if run.error else "Stopped.")
        empty = not (message.text or message.files)
        outbox.post(home, [Route.of(run.reply_to)], message, kind=kind, run_id=run.id, suppressed=empty)

    def describe(self, home: Home, described: dict[str, dict[str, Any]]) -> None:
        for run in described.values():
            run["deliveries"] = []
        for ids in in_pages(described):
            for delivery in reversed(outbox.deliveries(home, outbox.outbox.c.run_id.in_(ids))):
                described[delivery["run_id"]]["deliveries"].append(delivery)

    def beside(self, scope: Scope) -> AbstractAsyncContextManager[object]:
        from nightcrew.delivery.sender import Sender

        if (senders := scope.senders()) is False:
            return nullcontext()
        only = [] if senders is True else [exists().where(runs.c.id == outbox.outbox.c.run_id, senders)]
        return Sender(scope.home, *only).sending(lambda: scope.patience)

    def backlog(self, home: Home, until: float) -> int:
        return int(outbox.has_due(home, until))

    def examine(self, home: Home) -> Iterator[Finding]:
        for name in home.config.channels:
            try:
                open_channel(home, Route("notify", name))
                yield Finding("channel", "ok", f"{name}. Try it with `nightcrew channels test {name}`.")
            except UsageError as error:
                yield Finding("channel", "failed", f"{name}: {error}")
        if stuck := outbox.deliveries(home, outbox.UNDELIVERED, limit=100):
            yield Finding("deliveries", "warning", f"Not arrived: {len(stuck)}. See `nightcrew deliveries list`.")


def is_silent(run: Run) -> bool:
    """The word counts only as the whole answer of a quiet run, though a model may dress it in Markdown."""
    answer = (run.output or "").strip()
    return not answer or (run.spec.quiet and answer.strip("`*_. \n").upper() in (SILENT, "NO_REPLY"))


def answer(home: Home, run: Run, kind: str) -> Message:
    """The output of the turn that has just ended, with its files in place of the lines that named them."""
    message = about(run, kind, run.output or "")
    if not (files := attachments.of_last_turn(home, run.id)):
        return message
    text = attachments.MEDIA_LINE.sub(lambda line: "" if line[1] in files else line[0], message.text)
    return replace(message, text=text.rstrip(), files=list(files.values()))


def about(run: Run, kind: str, text: str) -> Message:
    """A message about the turn that has just ended. Each turn of a run gets a message id of its own."""
    facts = {"run_id": run.id, "job": run.job, "status": run.status, "memory": run.spec.memory}
    message_id = run.id if (kind, run.epoch) == ("result", 1) else id_for(f"{run.id} {run.epoch} {kind}")
    return Message(message_id, run.job or "nightcrew run", text, run.finished_at or run.created_at, facts)
