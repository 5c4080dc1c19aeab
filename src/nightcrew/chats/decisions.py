"""What a button does, whether it is pressed or named in a reply."""

import re

from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.policy import approvals


def press(home: Home, data: str, *, by: str, reason: str | None = None) -> str:
    """Returns what to show. Raises UsageError."""
    match data.split(":"):
        case ["approve" | "always" | "pattern" as verb, approval_id]:
            approvals.approve(home, approval_id, by=by, always=verb == "always", pattern=verb == "pattern")
            return "Approved." if verb == "approve" else "Approved, from now on too."
        case ["deny", approval_id]:
            approvals.deny(home, approval_id, reason, by=by)
            return "Denied."
        case ["answer", approval_id, index]:
            options = {str(at): option for at, option in enumerate(approvals.find(home, approval_id).options)}
            if index in options:
                approvals.answer(home, approval_id, options[index], by=by)
                return f"Answered: {options[index]}"
    raise UsageError("That button is not one of nightcrew's.")


def named(words: str, buttons: list[dict[str, str]]) -> tuple[str, str | None] | None:
    """The data of the button whose label is the whole first line, and a reason. Only a denial may go on with one."""
    line = words.partition("\n")[0].strip(" -*.!")
    for button in (button for button in buttons if "data" in button):
        if line.casefold() == button["label"].strip(" -*.!").casefold():
            return button["data"], None
        if button["data"].startswith("deny:") and (denial := re.match(r"(?i)deny\b[\s:,.-]*(.+)", line)):
            return button["data"], denial[1]
    return None
