"""The daemon's token, and the passes that are signed with it."""

import hmac
import secrets
import time
from typing import Literal

from nightcrew.home import Home
from nightcrew.text import replace_file

# A browser is given a pass and never the token, which so stays out of its history and its cookies.
Purpose = Literal["link", "cookie"]
LIFE: dict[Purpose, int] = {"link": 15 * 60, "cookie": 30 * 86400}


def token(home: Home) -> str:
    """`server.token`, or else one that is generated once and kept in the home."""
    if configured := home.config.server.token:
        return configured
    path = home.path / "server.token"

    def kept() -> str:
        return path.read_text().strip() if path.exists() else ""

    if not kept():
        with home.db.write():  # so that two commands at once make one token
            replace_file(path, f"{kept() or secrets.token_urlsafe(32)}\n")
    return kept()


def bearer(authorization: str) -> str:
    """The token in an Authorization header, or an empty string."""
    scheme, _, value = authorization.partition(" ")
    return value.strip() if scheme.lower() == "bearer" else ""


def is_token(home: Home, presented: str) -> bool:
    return _same(presented, token(home))


def issue(home: Home, purpose: Purpose) -> str:
    return _signed(home, purpose, str(int(time.time()) + LIFE[purpose]))


def honours(home: Home, purpose: Purpose, presented: str) -> bool:
    expiry = presented.partition(".")[0]
    return _same(presented, _signed(home, purpose, expiry)) and time.time() < int(expiry)


def _signed(home: Home, purpose: Purpose, expiry: str) -> str:
    return f"{expiry}.{hmac.new(token(home).encode(), ascii([purpose, expiry]).encode(), 'sha256').hexdigest()[:40]}"


def _same(presented: str, expected: str) -> bool:
    return hmac.compare_digest(presented.encode(errors="replace"), expected.encode())
