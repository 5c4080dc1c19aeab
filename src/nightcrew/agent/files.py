"""The files that come with a message, as the model takes them."""

from collections.abc import Iterable

from nightcrew import documents
from nightcrew.documents import WHOLE, Content, File, UnreadableError
from nightcrew.runs import blobs
from nightcrew.runs.blobs import Blob, Part
from nightcrew.runs.entries import FilesRead, Note, UserMessage, last
from nightcrew.runs.executors import BuiltIn, OutsideAgent, RemoteHost
from nightcrew.runs.feature import Feature
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.outputs import shorten
from nightcrew.runs.session import Session

SHOWN_TEXT = 40_000  # of a file that someone sent, which must not fill the window. The model can read on


class Files(Feature):
    executors = (BuiltIn, OutsideAgent, RemoteHost)

    async def prepare(self, session: Session) -> None:
        spec, journal = session.spec, session.journal
        if not session.begun:
            parts: list[Part] = []
            for name in spec.context:
                content = await _read(session, documents.load(spec.local_path(name)), name)
                parts += journal.parts(_framed(name, content))
            passed_on = spec.origin.files if isinstance(spec.origin, JobSlot) else []
            session.attachments[:0] = [*parts, *await _stored(session, [*spec.files, *passed_on])]
        elif (said := last(UserMessage, journal.turn())) and said.files and not last(FilesRead, journal.turn()):
            journal.add(FilesRead(await _stored(session, said.files)))


async def _stored(session: Session, files: Iterable[Blob]) -> list[Part]:
    """One attachment that cannot be read does not spoil the message that brought it."""
    parts: list[Part] = []
    for file in files:
        try:
            text, *images = _framed(file.name, await _read(session, blobs.read(session.home, file), file.name))
            parts += [shorten(session, str(text), SHOWN_TEXT), *session.journal.parts(images)]
        except UnreadableError as error:
            session.journal.add(Note(str(error)))
            parts.append(f"[A file came with this message, and you cannot see it. Say so if it matters. {error}]")
    return parts


async def _read(session: Session, data: bytes, name: str) -> list[Content]:
    content = await documents.read(data, name, WHOLE)
    if session.executor != BuiltIn() and any(isinstance(part, File) for part in content):
        raise UnreadableError(f"{name} is or holds an image, and only text goes to another agent or machine.")
    return content


def _framed(name: str, content: list[Content]) -> list[Content]:
    """The text, and then the images that it names."""
    return [f'<file path="{name}">\n{documents.text_of(content)}\n</file>', *documents.images_of(content)]
