"""$NIGHTCREW_ATTACH: the folder whose files go out with a script's result."""

from nightcrew.backends import shell
from nightcrew.backends.base import backend_of
from nightcrew.documents import SIZE_LIMIT
from nightcrew.errors import NightcrewError, StoreError
from nightcrew.runs import attachments, blobs
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.outcome import Failed
from nightcrew.runs.session import Session

SETUP = 'export NIGHTCREW_ATTACH="$NIGHTCREW_SCRATCH/attach"; (umask 077; mkdir -p "$NIGHTCREW_ATTACH")'
_PUT = f'{SETUP}; cat >"$NIGHTCREW_ATTACH/$1"'
_LIST = 'exec find -L "$NIGHTCREW_SCRATCH/attach" -type f -print0'


async def hand_over(session: Session) -> None:
    """Put the files of the job before in the folder."""
    for file in session.spec.origin.files if isinstance(session.spec.origin, JobSlot) else ():
        done = await shell.own_script(backend_of(session), _PUT, file.name, stdin=blobs.read(session.home, file))
        if done.exit_code != 0:
            raise Failed("script", f"{file.name} could not be handed to the script: {done.stderr}")


async def collect(session: Session, output: str) -> None:
    backend = backend_of(session)
    listed = await shell.own_script(backend, _LIST)
    try:
        for path in sorted(filter(None, bytes(listed.stdout).decode(errors="replace").split("\0"))):
            attachments.attach(session, await shell.read_large(backend, path, SIZE_LIMIT), path)
    except StoreError:
        raise
    except NightcrewError as error:
        raise Failed("script", f"The script ran, but a file in $NIGHTCREW_ATTACH cannot go. {error}", output) from None
