"""Text that is too long to show a model. It sees the start and the end, and the whole is kept for `output_read`."""

from nightcrew.runs.entries import OutputKept, every
from nightcrew.runs.executors import BuiltIn
from nightcrew.runs.session import Session
from nightcrew.text import clip

ID_LENGTH = 8


def shorten(session: Session, text: str, limit: int) -> str:
    """About `limit` characters of the text. What is cut is stored by the journal's next commit."""
    if len(text) <= limit:
        return text
    text = session.home.env.mask(text)  # first, as a cut could split a secret, and a blob is stored as it is
    if len(text) <= limit or not can_read(session):
        return clip(text, limit)
    blob = session.journal.attach(text.encode(), "text/plain", "output")
    name = blob.sha256[:ID_LENGTH]
    if all(kept.id != name for kept in every(OutputKept, session.journal.entries)):
        session.journal.add(OutputKept(f"A text of {len(text):,} characters was kept whole, as {name}.", name, blob))
    return excerpt(text, limit, name)


def can_read(session: Session) -> bool:
    return isinstance(session.executor, BuiltIn) and session.takes_tools


def excerpt(text: str, limit: int, name: str) -> str:
    half = limit // 2
    return f"{text[:half]}\n{mark(len(text) - 2 * half, name, half)}\n{text[len(text) - half :]}"


def mark(left_out: int, name: str, offset: int) -> str:
    return f'[… {left_out:,} characters left out: output_read(id="{name}", offset={offset}) …]'
