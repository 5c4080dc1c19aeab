"""What a run is asked to do."""

import os
import posixpath
import socket
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from nightcrew.config.fields import Cap, Count, Duration, Host, Strict, Zone
from nightcrew.runs.blobs import Blob
from nightcrew.runs.executors import BuiltIn, Executor, OutsideAgent, RemoteHost, Script
from nightcrew.runs.origins import Origin, Person

PROMPT_LIMIT = 2_000_000
SILENT = "[SILENT]"  # the answer of a quiet run that has nothing to tell
BUILT_IN_AGENT = "nightcrew"
ALWAYS_OFFERED = ("report_failure", "output_read")  # no list of tools takes them away
ANY_MACHINE = "any"
BACKENDS_AFAR = ("ssh", "daytona", "modal")


def this_machine() -> str:
    return os.environ.get("NIGHTCREW_MACHINE") or socket.gethostname()


def _listed(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


class PersonaCopy(Strict):
    """The persona as it was when the run was admitted, so that an edit of its file changes no run under way."""

    settings: dict[str, Any]  # a `policy.personas.Persona`
    named: bool  # the run asked for it, and does not follow the active one
    filled: list[str]  # the options that it supplied
    warnings: list[str]


class RunSpec(Strict):
    prompt: str = Field("", max_length=PROMPT_LIMIT)
    output: str = Field("", description="Routes for the result.")
    cwd: str = Field("/", description="Where the run was asked for. Relative paths on this machine start here.")
    machine: str = Field("", description="The machine that `cwd` is on. Default: this one.")
    timezone: Zone | None = None
    origin: Origin | None = Field(None, description="None in a template, such as a job's or a batch's.")
    creator: str | None = Field(None, description="The run whose agent asked for this one.")
    own_words: str | None = Field(None, description="What the user wrote of the prompt, if not all of it.")
    script: str | None = Field(None, description="The user's own command, in place of a prompt and a model.")
    files: list[Blob] = Field([], description="Stored files that the model gets with the prompt.")
    quiet: bool = Field(False, description="The model may answer [SILENT], and nothing is then delivered.")

    # The run options of the command line. None means the home's default.
    backend: str | None = None
    persona: str | None = None
    model: str | None = None
    agent: str = BUILT_IN_AGENT
    host: str | None = None
    label: str | None = None
    workdir: str | None = None
    context: list[str] = []
    skill: list[str] = []
    memory: str | None = None
    tools: Annotated[list[str] | None, BeforeValidator(_listed)] = None
    allow: list[str] = []
    allow_read: list[str] = []
    allow_write: list[str] = []
    allow_host: list[Host] = []
    max_iterations: Count = 100
    timeout: Duration = 3600
    max_cost: Cap | None = None
    check: str | None = None
    worktree: bool = False
    share_workdir: bool = False
    rehearse: bool = Field(False, description="It leaves no trace but its own run and its cost.")
    answer_schema: dict[str, Any] | None = Field(None, description="A JSON Schema that the answer must fit.")

    chat: bool = Field(False, description="A person holds a conversation in it, and its tasks come back to it.")
    mailbox: str | None = Field(None, description="The bus mailbox that it watches.")
    hops: int = Field(0, description="How many machines have passed the task on.")
    persona_copy: PersonaCopy | None = None

    @model_validator(mode="before")
    @classmethod
    def _made_here(cls, fields: Any) -> Any:
        return {"machine": this_machine(), **fields} if isinstance(fields, dict) else fields

    @property
    def by_person(self) -> bool:
        return isinstance(self.origin, Person)

    @property
    def users_words(self) -> str:
        return "" if self.creator else self.prompt if self.own_words is None else self.own_words

    @property
    def executor(self) -> Executor:
        if self.host:
            return RemoteHost(self.host)
        if self.script:
            return Script(self.script)
        return BuiltIn() if self.agent == BUILT_IN_AGENT else OutsideAgent(self.agent)

    @property
    def queue(self) -> str:
        """Which of a cluster's daemons may take it. One that needs its machine's files stays there."""
        if self.label:
            return f"label:{self.label}"
        works_afar = self.host or str(self.backend).partition(":")[0] in BACKENDS_AFAR
        has_workdir = not works_afar and self.local_path(self.workdir) != Path("/")
        return f"machine:{self.machine}" if has_workdir or self.context or "file:" in self.output else ANY_MACHINE

    def local_path(self, path: str | None) -> Path:
        return Path(self.cwd, posixpath.expanduser(path or "."))  # an unknown ~user stays as it is

    def but(self, **changes: Any) -> "RunSpec":
        return self.model_copy(update=changes)
