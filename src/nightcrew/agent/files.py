"""The files that come with a message, as the model takes them."""

from collections.abc import Iterable

from nightcrew import documents
from nightcrew.documents import Content, Pages, UnreadableError
from nightcrew.errors import UsageError
from nightcrew.runs import blobs
from nightcrew.runs.blobs import Blob, Part
from nightcrew.runs.entries import FilesRead, Note, UserMessage, last
from nightcrew.runs.feature import Feature
from nightcrew.runs.session import Session
from nightcrew.text import FILE_LIMIT

WHOLE = Pages(text_bytes=FILE_LIMIT, images=40, more="[The pages from {page} on did not fit, and are left out.]")


class Files(Feature):
    async def prepare(self, session: Session) -> None:
        spec, journal = session.spec, session.journal
        if not session.begun:
            named = [await _framed(documents.load(spec.local_path(name)), name) for name in spec.context]
            parts = journal.parts(part for content in named for part in content)
            session.attachments[:0] = [*parts, *await _stored(session, spec.files)]
        elif (said := last(UserMessage, journal.turn())) and said.files and not last(FilesRead, journal.turn()):
            journal.add(FilesRead(await _stored(session, said.files)))


async def _stored(session: Session, files: Iterable[Blob]) -> list[Part]:
    """One attachment that cannot be read does not spoil the message that brought it."""
    content: list[Content] = []
    for file in files:
        try:
            content += await _framed(blobs.read(session.home, file), file.name)
        except UsageError as error:
            session.journal.add(Note(str(error)))
            content.append(f"[A file came with this message, and you cannot see it. Say so. {error}]")
    return session.journal.parts(content)


async def _framed(data: bytes, name: str) -> list[Content]:
    if len(data) > FILE_LIMIT and not documents.is_document(data, name):
        raise UnreadableError(f"{name} is larger than the limit of {FILE_LIMIT:,} bytes for text. Split it.")
    content = await documents.read(data, name, WHOLE)
    if all(isinstance(part, str) for part in content):
        return ["\n".join([f'<file path="{name}">', *map(str, content), "</file>"])]
    return [f'<file path="{name}">', *content, "</file>"]
