"""Memory lives in the database. MEMORY.md is its editable copy, read in before each write."""

import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path

from nightcrew.errors import NotFoundError, UsageError
from nightcrew.home import Home
from nightcrew.memory import versions
from nightcrew.memory.versions import Version
from nightcrew.text import read_text, replace_file

DEFAULT = "default"
SIZE_LIMIT = 500_000


def check_namespace(namespace: str) -> str:
    if not re.fullmatch(r"\w[\w.:-]{0,63}", namespace):
        raise UsageError(f"'{namespace}' cannot name a memory. Use up to 64 letters, digits and _ . : -")
    return namespace


class Memory:
    def __init__(self, home: Home, namespace: str | None = None) -> None:
        self._home, self.namespace = home, check_namespace(namespace or DEFAULT)
        self.path: Path = home.path / "memory" / self.namespace / "MEMORY.md"
        self._copied = self.path.with_name(".version")  # which version the file was last a copy of

    def read(self) -> str:
        latest = self._latest().text
        return latest if self._file_text() == (latest or None) else self._sync()

    def search(self, query: str) -> list[str]:
        """The lines that hold any of the words, those with the most first."""
        words = query.lower().split()
        scored = [(sum(word in line.lower() for word in words), line) for line in self.read().splitlines()]
        return [line for score, line in sorted(scored, key=lambda pair: -pair[0]) if score]

    def history(self, limit: int | None = None) -> list[Version]:
        self.read()
        return versions.newest(self._home, self.namespace, limit)

    def edit(self, change: Callable[[str], str], author: str) -> None:
        with self._home.db.write():
            text = self._home.env.mask(change(self._sync()))
            if len(text) > SIZE_LIMIT:
                raise UsageError(
                    f"Memory would pass its limit of {SIZE_LIMIT:,} characters. Shorten old entries first."
                )
            self._save(text, author)
            self._home.db.after_commit(self._try_to_copy_out)

    def write(self, text: str, replaces: str | None, author: str) -> None:
        """Add an entry, or put it in the place of a passage that occurs once."""

        def change(old: str) -> str:
            if not replaces:
                return f"{old.rstrip()}\n{text.strip()}\n".lstrip("\n")
            if (count := old.count(replaces)) != 1:
                raise UsageError(f"The text to replace occurs {count} times in memory, not once. Read memory again.")
            return (
                old.replace(replaces + "\n", "") if not text and replaces + "\n" in old else old.replace(replaces, text)
            )

        self.edit(change, author)

    def set_section(self, title: str, text: str | None, author: str) -> None:
        """Keep `text` under its own heading, or remove that. A closing mark protects what a person adds below it."""
        heading, end = f"## {title}\n", f"<!-- end of {title} -->\n"
        section = "" if text is None else f"{heading}{text.replace(end.strip(), '').strip()}\n{end}"
        pattern = re.compile(f"(?ms)^{re.escape(heading)}.*?^{re.escape(end)}")

        def change(old: str) -> str:
            new, found = pattern.subn(lambda _: section, old, count=1)
            return new if found or not section else f"{old.rstrip()}\n\n{section}".lstrip("\n")

        self.edit(change, author)

    def replace(self, text: str, base: int | None, author: str) -> None:
        """Make this the text. What others wrote after version `base`, which the author saw, is kept."""
        seen = None if base is None else self._text_of(base) or ""
        self.edit(lambda latest: text if seen is None else _merge(seen, text, latest), author)

    def restore(self, version: int, base: int | None = None) -> None:
        if (text := self._text_of(version)) is None:
            raise NotFoundError(f"Memory '{self.namespace}' has no version {version}. See `nightcrew memory history`.")
        self.replace(text, base, f"restore of version {version}")

    def forget(self) -> None:
        """Remove it, with its history."""
        with self._home.db.write():
            versions.delete(self._home, self.namespace)
            shutil.rmtree(self.path.parent, ignore_errors=True)

    def _sync(self) -> str:
        """Take in a person's edit, and bring the file up to date."""
        with self._home.db.write():
            latest, on_disk = self._latest(), self._file_text()
            if on_disk is not None and on_disk != latest.text:
                copied = self._copied.read_text() if self._copied.exists() else ""
                base = self._text_of(int(copied)) if copied.isdigit() else ""
                latest = self._save(_merge(latest.text if base is None else base, on_disk, latest.text), "person")
            if latest.version:
                if on_disk != latest.text:
                    replace_file(self.path, latest.text)
                self._copied.write_text(str(latest.version))
            return latest.text

    def _try_to_copy_out(self) -> None:
        with suppress(OSError):  # the version is committed, and the next read copies it out
            self._sync()

    def _file_text(self) -> str | None:
        return self._home.env.mask(read_text(self.path)) if self.path.exists() else None

    def _latest(self) -> Version:
        return versions.latest(self._home, self.namespace)

    def _text_of(self, version: int) -> str | None:
        found = versions.get(self._home, self.namespace, version)
        return found.text if found else None

    def _save(self, text: str, author: str) -> Version:
        latest = self._latest()
        return latest if text == latest.text else versions.add(self._home, latest, text, author)


def _merge(base: str, edited: str, latest: str) -> str:
    """Apply a person's edit of an older copy to the latest text: drop what they dropped, append what they added."""
    if base == latest:
        return edited
    old, new, merged = base.splitlines(), edited.splitlines(), latest.splitlines()
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind != "equal":
            for line in old[start:end]:
                if line in merged:
                    merged.remove(line)
            merged += [line for line in new[new_start:new_end] if line not in merged]
    return latest if merged == latest.splitlines() else "\n".join(merged) + "\n"
