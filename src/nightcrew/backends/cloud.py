"""What Modal and Daytona share: an SDK that is an extra, and whose every failure is the backend's."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

from nightcrew.backends.base import BackendError
from nightcrew.backends.far import Far
from nightcrew.errors import UsageError

_CHUNK_BYTES = 512 * 1024


class Cloud(Far):
    @classmethod
    def require_sdk(cls) -> None:
        if find_spec(cls.kind) is None:
            raise UsageError(f"The {cls.kind} SDK is not installed. Run `pip install 'nightcrew[{cls.kind}]'`.")

    async def import_sdk(self, name: str) -> None:
        """It takes a second, in which other runs go on."""
        await asyncio.to_thread(import_module, name)

    @contextmanager
    def calling(self, mend: str = "") -> Iterator[None]:
        try:
            yield
        except BackendError:
            raise
        except Exception as error:  # an SDK also lets through the errors of the libraries under it
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            text = " ".join(str(cause).split()).removesuffix(".") or type(cause).__name__
            raise BackendError(f"{self.kind.title()}: {text}. {mend}".strip()) from None


def chunks(data: bytes) -> Iterator[bytes]:
    """Pieces that fit one request."""
    return (data[at : at + _CHUNK_BYTES] for at in range(0, len(data), _CHUNK_BYTES))
