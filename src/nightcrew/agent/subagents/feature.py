import asyncio
from collections.abc import Sequence
from typing import Any

from nightcrew.agent.subagents import tree
from nightcrew.agent.subagents.spawn import drive, spawn_subagent
from nightcrew.home import Home
from nightcrew.runs import lifecycle
from nightcrew.runs.entries import SubagentStarted, last
from nightcrew.runs.feature import Feature
from nightcrew.runs.origins import Parent
from nightcrew.runs.outcome import Outcome
from nightcrew.runs.records import Run
from nightcrew.runs.session import Session, Tool
from nightcrew.runs.spec import RunSpec


class Subagents(Feature):
    in_rehearsals = True

    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        limits = home.config.limits
        return [spawn_subagent] if limits.subagents_per_run and tree.depth_of(spec) < limits.subagent_depth else []

    async def prepare(self, session: Session) -> None:
        if isinstance(origin := session.spec.origin, Parent):
            session.attachments += origin.files
        if spawn_subagent.name in session.tools:
            config = session.home.config
            if len(config.models) > 1:
                session.instructions.append(f"A subagent's model may be: {', '.join(config.models)}.")
            if images := config.execution.docker.images:
                session.instructions.append(f"A subagent's backend may be docker:IMAGE, with: {', '.join(images)}.")

    async def release(self, session: Session, final: bool) -> None:
        """A child that outlives its parent is driven once more, so that it cleans up its own commands and children."""
        if final and last(SubagentStarted, session.journal.entries):
            home = session.home
            with session.journal.transaction():
                left = [
                    lifecycle.change(home, child.id, cancel=True) for child in tree.open_children(home, session.run)
                ]
            await asyncio.gather(*(drive(session, child) for child in left))

    def turn_ended(self, home: Home, run: Run) -> None:
        for child in tree.open_children(home, run):  # only if the run was ended with no worker
            lifecycle.conclude(home, child, Outcome("cancelled"))

    def describe(self, home: Home, described: dict[str, dict[str, Any]]) -> None:
        children = tree.branches(home, described)
        for run_id, run in described.items():
            run |= tree.with_subagents(run["usage"]["cost_usd"], children.get(run_id, []))
