"""What can go wrong, each with a code that a program can act on."""

from typing import Any

from nightcrew.errors import UsageError
from nightcrew.runs.outcome import Failed, Reason


class RefusedError(UsageError):
    """The task or the settings break a rule, and nothing was started."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def as_json(self) -> dict[str, Any]:
        return {"success": False, "error": str(self), "error_code": self.code}


class RemoteError(Failed):
    def __init__(self, code: str, message: str, reason: Reason = "backend", output: str | None = None) -> None:
        super().__init__(reason, message, output)
        self.code = code


class LinkError(RemoteError):
    """The host cannot be reached just now. What runs there may be well."""

    def __init__(self, message: str) -> None:
        super().__init__("ssh_connect_failed", message)
