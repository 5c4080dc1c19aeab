"""The one message that every service turns what it hears into."""

import re
from dataclasses import dataclass, field, replace

from nightcrew.jobs.prompts import as_outside_data
from nightcrew.text import one_line

_CODE_OR_QUOTE = re.compile(r"(?ms)```.*?(?:```|\Z)|(?P<quote>(?:^>[^\n]*(?:\n|\Z))+)")


@dataclass(frozen=True)
class Quote:
    """Words that came with a message and are not its sender's: forwarded, replied to, or shown by a link."""

    author: str
    text: str


@dataclass(frozen=True)
class File:
    name: str
    source: str  # what `Service.fetch` needs to get it
    size: int = 0
    media_type: str = ""


@dataclass(frozen=True)
class Incoming:
    id: str  # the same each time that the service delivers it
    user: str  # as `allowed_users` names them
    place: str  # where to answer: the TARGET[:THREAD] of a route
    at: float  # by the service's clock
    text: str = ""  # Markdown
    quotes: list[Quote] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    reply_to: str | None = None  # the message that it answers, as `Channel.send` would name it: TARGET:ID
    thread: str | None = None  # likewise, the first message of its thread
    addressed: bool = True  # False in a shared place, unless it mentions the bot

    @property
    def own_words(self) -> str:
        return _CODE_OR_QUOTE.sub(lambda found: "" if found["quote"] else found[0], self.text).strip()

    @property
    def for_the_model(self) -> str:
        """All that the sender saw in it, with the words of others marked."""

        def marked(found: re.Match[str]) -> str:
            if not found["quote"]:
                return found[0]
            return outside(re.sub(r"(?m)^> ?", "", found[0]).strip(), "a quote") + "\n"

        quotes = (outside(quote.text, quote.author) for quote in self.quotes if quote.text.strip())
        return "\n\n".join([_CODE_OR_QUOTE.sub(marked, self.text).strip(), *quotes]).strip()

    def joined(self, later: "Incoming", glue: str) -> "Incoming":
        return replace(
            self,
            text=glue.join(filter(None, (self.text, later.text))),
            quotes=self.quotes + [quote for quote in later.quotes if quote not in self.quotes],
            files=self.files + later.files,
            addressed=self.addressed or later.addressed,
        )


def outside(text: str, author: str) -> str:
    return as_outside_data(text, re.sub('[<>"]', "", one_line(author)))  # people choose their own names


def quoted(text: str) -> str:
    return "".join(f"> {line}\n" for line in text.splitlines())
