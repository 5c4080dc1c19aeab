from contextlib import closing
from pathlib import Path

from sqlalchemy import select

from nightcrew.chats.inbox import Inbox
from nightcrew.chats.tables import chats
from nightcrew.store.driver import sqlite3

RELEASED = Path(__file__).with_name("homes") / "0001" / "nightcrew.sql"


def test_telegrams_chats_and_its_last_update_are_kept(crew):
    with closing(sqlite3.connect(crew.path / "nightcrew.db")) as old:
        old.executescript(RELEASED.read_text())
        [run_id] = old.execute("SELECT min(id) FROM runs").fetchone()
        old.execute("INSERT INTO telegram_bots VALUES ('123', 'gone', 41, 5.0)")
        old.execute("INSERT INTO telegram_chats VALUES ('notify:telegram:77', ?)", [run_id])
        old.commit()
    assert Inbox(crew.home, "telegram", "telegram", "123").recall("update") == [41, 5.0]
    assert crew.home.db.value(select(chats.c.run_id).where(chats.c.route == "notify:telegram:77")) == run_id
