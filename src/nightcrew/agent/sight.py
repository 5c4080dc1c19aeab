"""Images for a model that may not see. It is sent them until it refuses; then a fallback looks, or it is told."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from nightcrew.models import catalog
from nightcrew.models.request import Image, Message, ModelError, Reply, Request
from nightcrew.runs.session import Session

MOST_IMAGES = 50  # in one request, within every provider's limits of number and size
_REFUSAL = re.compile(r"(?i)image|\bvision|multi-?modal|content.{0,30}must be a string")
UNSEEN = "You cannot see images, so {} was left out. Say so, and do not guess what it shows."
TOO_MANY = "One request holds only so many images, so {} was left out."


async def show(session: Session, name: str, request: Request, send: Callable[[Request], Awaitable[bool]]) -> bool:
    """Send the request as this model can take it. Raises ModelError to have the next model tried."""
    if not any(map(_images, request.messages)):
        return await send(request)
    refusals: dict[str, str] = session.keep("refused images", dict)
    if _may_see(session, name):
        try:
            return await send(_with_newest(request, MOST_IMAGES, TOO_MANY))
        except ModelError as error:
            if error.fault not in ("refused", "setup", "flaky") or not _REFUSAL.search(str(error)):
                raise
            refusals[name] = f" It said: {error}"
            session.journal.note(f"{name} takes no images.{refusals[name]}")
    chain = catalog.chain(session.home, session.spec.model)
    later = chain[chain.index(name) + 1 :] if name in chain else []
    is_the_task = session.spec.context and _images(request.messages[0])
    if is_the_task or any(_may_see(session, other) for other in later):
        mend = "Use a model that can, or add one to fallback_models."
        raise ModelError("refused", f"It cannot see images, and this run has some. {mend}{refusals.get(name, '')}")
    return await send(_with_newest(request, 0, UNSEEN))


def _may_see(session: Session, name: str) -> bool:
    model = catalog.settings(session.home, name)
    return model.vision and model.provider != "local" and name not in session.keep("refused images", dict)


def _images(message: Message) -> list[Image]:
    return [] if isinstance(message, Reply) else list(message.images)


def _with_newest(request: Request, room: int, why: str) -> Request:
    excess, messages = sum(len(_images(message)) for message in request.messages) - room, []
    for message in request.messages:
        if excess > 0 and not isinstance(message, Reply) and (dropped := message.images[:excess]):
            note = why.format(", ".join(image.name for image in dropped))
            message = replace(message, text=f"{message.text}\n[{note}]", images=message.images[excess:])
            excess -= len(dropped)
        messages.append(message)
    return replace(request, messages=messages)
