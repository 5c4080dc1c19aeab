import json
from base64 import b64encode
from collections.abc import AsyncIterator

import httpx2

from nightcrew.delivery.channels import Message, Part, RetryError, UnconfirmedError
from nightcrew.delivery.channels.files import where_to_get
from nightcrew.delivery.channels.http import UPLOAD_TIMEOUT, post, refusal
from nightcrew.delivery.routes import Route
from nightcrew.documents import SIZE_LIMIT
from nightcrew.home import Home
from nightcrew.runs import blobs
from nightcrew.runs.blobs import Blob
from nightcrew.units import iso

ATTEMPTS_IN_DOUBT = 12  # about twenty minutes, which outlasts a deployment


class WebhookChannel:
    repeatable = True  # under its Idempotency-Key
    file_limit = SIZE_LIMIT

    def __init__(self, home: Home, route: Route) -> None:
        self._home, self._url = home, route.address

    def split(self, message: Message) -> list[Part]:
        body = {"id": message.id, "title": message.title, "output": message.text, "at": iso(message.at)}
        return [body | message.facts | {"files": [vars(file) for file in message.files]}]

    async def send(self, part: Part, *, again: bool) -> None:
        try:
            response = await self._post(part)
            if response.status_code in (404, 409):  # a receiver that is being replaced, or still at the try before
                raise RetryError(str(refusal(response)), attempts=ATTEMPTS_IN_DOUBT)
            if not response.is_success:
                raise refusal(response)
        except UnconfirmedError as error:
            raise RetryError(f"{error} It may have arrived.", attempts=ATTEMPTS_IN_DOUBT) from None

    async def _post(self, part: Part) -> httpx2.Response:
        headers = {"Idempotency-Key": part["id"]}
        if files := [Blob(**file) for file in part.get("files", ())]:
            pieces = _pieces(part, files)
            size = sum(len(piece) if isinstance(piece, str) else -(-piece.size // 3) * 4 for piece in pieces)
            whole = headers | {"Content-Type": "application/json", "Content-Length": str(size)}
            response = await post(self._url, None, whole, content=self._stream(pieces), timeout=UPLOAD_TIMEOUT)
            if response.status_code != 413:
                return response
            output = f"{part['output']}\n\n{where_to_get(files, part.get('run_id'))}".lstrip()
            part = part | {"output": output, "files": []}
        return await post(self._url, part, headers)

    async def _stream(self, pieces: list[str | Blob]) -> AsyncIterator[bytes]:
        for piece in pieces:
            if isinstance(piece, str):
                yield piece.encode()
                continue
            rest = b""
            for chunk in blobs.stream(self._home, piece):
                whole = len(data := rest + chunk) // 3 * 3
                yield b64encode(data[:whole])
                rest = data[whole:]
            yield b64encode(rest)


def _pieces(part: Part, files: list[Blob]) -> list[str | Blob]:
    """The body as JSON in ASCII, with each file where its base64 belongs."""
    head = json.dumps({key: value for key, value in part.items() if key != "files"})
    pieces: list[str | Blob] = [f'{head[:-1]}, "files": [']
    for index, file in enumerate(files):
        pieces += [f'{", " * bool(index)}{json.dumps(vars(file))[:-1]}, "content_base64": "', file, '"}']
    return [*pieces, "]}"]
