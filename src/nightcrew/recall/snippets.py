import re

from nightcrew.store.words import fold, of_query

_SNIPPET, _LEAD = 200, 40


def snippet(texts: list[str], query: str) -> str:
    """The first passage that holds the most of the query's words."""
    wanted = [*map(_pattern, of_query(query).items())]
    best, most = (texts[0] if texts else "", 0), 0
    for text, start in ((each, at) for each in texts for at in range(0, len(each), _SNIPPET // 2)):
        passage = fold(text[start : start + _SNIPPET])
        if len(places := [found.start() for word in wanted if (found := word.search(passage))]) > most:
            best, most = (text, max(start + min(places) - _LEAD, 0)), len(places)
            if most == len(wanted):
                break
    text, start = best
    return "…" * (start > 0) + " ".join(text[start : start + _SNIPPET].split()) + "…" * (start + _SNIPPET < len(text))


def _pattern(wanted: tuple[str, bool]) -> re.Pattern[str]:
    word, is_start = wanted
    return re.compile(f"(?<![a-z0-9]){word}{'' if is_start else '(?![a-z0-9])'}" if word.isascii() else word)
