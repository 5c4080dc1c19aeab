from collections.abc import Iterator, Sequence

from nightcrew.agent.skills import library
from nightcrew.home import Home
from nightcrew.runs.feature import Feature, Finding
from nightcrew.runs.session import Call, Session, Tool
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import tool


@tool("read")
async def skill_read(call: Call, name: str) -> str:
    """Read a skill, or NAME/PATH for a file that it mentions."""
    return library.read(call.session.home, name)


class Skills(Feature):
    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        return [skill_read] if any(library.files(home)) else []

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        for name in spec.skill:
            library.find(home, name)
        return spec

    async def prepare(self, session: Session) -> None:
        home, known = session.home, library.paths(session.home)
        if not session.begun:
            session.attachments += dict.fromkeys(str(library.find(home, name)) for name in session.spec.skill)
        if skill_read.name in session.tools:
            skills, _ = library.survey(home)
            attached = {known[name].parent for name in session.spec.skill if name in known}
            if lines := [f"- {skill.name}: {skill.summary}" for skill in skills if skill.folder not in attached]:
                session.instructions.append(
                    "\n".join(["# Skills", "If one fits the task, skill_read it first.", *lines])
                )

    def examine(self, home: Home) -> Iterator[Finding]:
        skills, faults = library.survey(home)
        if skills:
            yield Finding("skills", "ok", ", ".join(skill.name for skill in skills))
        for fault in faults:
            yield Finding("skills", "warning", fault)
