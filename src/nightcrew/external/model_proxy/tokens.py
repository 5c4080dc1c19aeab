"""Standing tokens, which open /v1 and one private memory. Only their hashes are stored."""

import hashlib
import secrets

from sqlalchemy import Column, String, Table, select

from nightcrew.errors import NotFoundError
from nightcrew.external.model_proxy.guest import Guest, private_memory
from nightcrew.home import Home
from nightcrew.memory.store import check_namespace
from nightcrew.policy import personas
from nightcrew.store.schema import metadata

tokens = Table(
    "agent_tokens",
    metadata,
    Column("hash", String, primary_key=True),
    Column("agent", String, nullable=False),
    Column("persona", String),  # null: whichever is active
)


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def issue(home: Home, agent: str, persona: str | None = None) -> str:
    check_namespace(private_memory(agent))
    if persona:
        personas.load(home, persona)
    token = f"nc-{secrets.token_urlsafe(32)}"
    home.db.execute(tokens.insert(), {"hash": _hash(token), "agent": agent, "persona": persona})
    return token


def bearer_of(home: Home, token: str) -> Guest | None:
    row = home.db.row(select(tokens).where(tokens.c.hash == _hash(token)))
    return Guest(home, row["agent"], row["persona"]) if row else None


def revoke(home: Home, token: str) -> None:
    home.db.execute(tokens.delete().where(tokens.c.hash == _hash(token)))


def revoke_all(home: Home, agent: str) -> int:
    if not (count := home.db.execute(tokens.delete().where(tokens.c.agent == agent))):
        raise NotFoundError(f"The agent '{agent}' has no token.")
    return count
