"""From what a provider's SDK raises to a ModelError."""

import re

from pydantic_ai import exceptions

from nightcrew.models.request import Fault, ModelError
from nightcrew.text import one_line

_BY_CLASS: tuple[tuple[type[Exception], Fault], ...] = (
    (exceptions.ModelContextWindowExceededError, "too_long"),
    (exceptions.ModelRateLimitError, "rate_limit"),
    (exceptions.ModelQuotaExceededError, "setup"),
    (exceptions.ModelAuthenticationError, "setup"),
    (exceptions.ModelNotFoundError, "setup"),
    (exceptions.ModelConnectionError, "unreachable"),
    (exceptions.ModelUnavailableError, "unreachable"),
    (exceptions.ModelRequestRejectedError, "refused"),
    (exceptions.UserError, "refused"),
    (Exception, "flaky"),
)
_BY_STATUS: dict[int, Fault] = {
    **dict.fromkeys((401, 402, 403, 404), "setup"),
    408: "flaky",
    413: "too_long",
    # A gateway, or a captive portal, did not pass the call on. After a 504 the provider may have it, and bill it.
    **dict.fromkeys((502, 511, 521, 522, 523), "unreachable"),
}
_BY_WORDS: tuple[tuple[str, Fault], ...] = (
    ("input was flagged", "refused"),  # OpenRouter's 403 for one prompt, which says nothing about the key
    ("request too large", "too_long"),  # for the tokens of a minute, so no wait would help
    ("tool_use_failed|output_parse_failed|error parsing tool call", "flaky"),  # Groq, Ollama: the model slipped
)
# How llama.cpp, LM Studio and Ollama put it, which pydantic-ai does not recognise.
_TOO_LONG = re.compile(r"(?i)context[ _](size|length|window|limit)|prompt is too long")
_OUTPUT_LIMIT = re.compile(r"(?i)max_?(completion_|output_|new_)?(output)?tokens")


def explain(error: Exception, url: str | None) -> ModelError:
    fault = next(fault for kind, fault in _BY_CLASS if isinstance(error, kind))
    said, billed, status = str(error), False, None
    if isinstance(error, exceptions.ModelHTTPError):
        said, status = f"HTTP {error.status_code}: {_complaint(error.body)}", error.status_code
        fault = _BY_STATUS.get(status, fault)
    elif isinstance(error, exceptions.ModelConnectionError):
        if said == "Connection error.":  # all that OpenAI's SDK says, even of a bad certificate
            said = str(getattr(error.__cause__, "__cause__", None) or "") or said
        said = f"The connection to {url} failed: {said}"
        if isinstance(error, exceptions.ModelTimeoutError) and error.phase not in ("pool", "connect"):
            fault = "timeout"
        elif error.phase == "read":  # it may be paid for, so it is not tried for an hour
            fault, billed = "flaky", True
    elif isinstance(error, exceptions.ModelInvalidResponseError) and isinstance(error.body, dict):
        said = _complaint(error.body) if error.body.get("error") else said  # an error under a 200
        billed = bool(error.body.get("choices"))
    whole = f"{said} {getattr(error, 'body', '')}"
    fault = next((meant for words, meant in _BY_WORDS if re.search(f"(?i){words}", whole)), fault)
    if fault in ("refused", "flaky") and _TOO_LONG.search(said):
        fault = "too_long"
    if fault == "setup" and status in (401, 402, 403, 404):
        nearest = getattr(error, "suggested_model_id", None)
        said = f"{said.rstrip('.')}. " + (f"Did you mean {nearest}?" if nearest else "Check its name, key and address.")
    return ModelError(fault, one_line(said, 500), getattr(error, "retry_after", None), billed=billed)


def stated_output_limit(error: ModelError, asked: int) -> int | None:
    """The lower limit that the server names, if it refused the request for its output limit."""
    if error.fault != "refused" or not _OUTPUT_LIMIT.search(str(error)):
        return None
    numbers = map(int, re.findall(r"(?<![\w-])\d{4,6}\b", str(error)))
    limit = max((number for number in numbers if number < asked), default=None)
    return limit and limit - ("exclusive" in str(error))


def _complaint(body: object) -> str:
    inner = body.get("error", body) if isinstance(body, dict) else body
    return str(inner.get("message", inner) if isinstance(inner, dict) else inner)
