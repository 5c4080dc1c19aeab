"""Rewriting an approval's notice once it is settled, so that it says who decided and has no buttons."""

from nightcrew.delivery import outbox
from nightcrew.home import Home
from nightcrew.text import one_line


def show(home: Home, root: str, approval_id: str, tool: str, verdict: str) -> None:
    def rewritten(notice: str) -> str:
        call = notice[notice.find("```") : notice.rfind("```") + 3]
        return f"{one_line(verdict, 300)}\n\nRun {root[:8]}, `{tool}`:\n\n{call}"

    outbox.amend(home, root, approval_id, rewritten)
