"""An agent's requests for permission."""

from typing import Any

from nightcrew.runs.session import Session


async def answer_request(session: Session, call: dict[str, Any], options: list[dict[str, Any]]) -> dict[str, Any]:
    session.journal.note(f"Refused: {call.get('title')}")
    chosen = next((option["optionId"] for option in options if option["kind"] == "reject_once"), None)
    return {"outcome": {"outcome": "selected", "optionId": chosen} if chosen else {"outcome": "cancelled"}}
