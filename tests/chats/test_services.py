"""What is particular to a service, and the real daemon."""

import subprocess
import sys

import pytest

from nightcrew.chats.service import SERVICES
from nightcrew.chats.services.telegram import Telegram
from nightcrew.delivery.channels import CHANNELS
from nightcrew.delivery.channels.tables import without_tables
from tests.support.crew import Crew, eventually

with_a_socket = pytest.mark.parametrize("app", ["slack", "discord"], indirect=True)


@with_a_socket
def test_in_a_shared_channel_only_a_mention_or_its_own_thread_is_heard(crew, model, app, serving):
    model.says("The report.", "Hello.", "The details.")
    crew("run", "Report", "--output", f"notify:{app.name}:{app.shared}")
    with serving(app):
        app.write("Lunch, anyone?", place=app.shared)
        app.write(f"{app.mention} Hi", place=app.shared, user=app.stranger)
        app.write(f"{app.mention} Hi", place=app.shared)
        app.said("Hello.")
        app.write("Pizza, then", place=app.shared)
        app.write_in_thread("Go deeper", under=app.said("The report."))
        details = app.said("The details.")
    assert [asked.of("user")[-1].splitlines()[0] for asked in model.requests] == ["Report", "Hi", "Go deeper"]
    assert (model.last.prompt[:6], len(app.answers)) == ("Report", 3)
    assert details.raw.get("thread_ts", details.place) == app.said("The report.").id


@with_a_socket
def test_a_reconnect_and_a_rate_limit_lose_nothing(app, serving):
    with serving(app):
        app.write("/status")
        app.said("Nothing is running")
        app.limited = {"conversations.history", "chat.postMessage", "POST messages"}
        app.reconnect()
        app.write("/jobs")
        app.said("no jobs")
        eventually(lambda: app.connections == 2)
        app.write("/help")
        app.said("Write to me")
    assert len(app.answers) == 3


def test_slacks_own_command(connect, serving):
    with serving(slack := connect("slack")):
        slack.push(
            "slash_commands",
            {"command": "/nightcrew", "text": "jobs", "trigger_id": "1", "user_id": slack.owner, "channel_id": "C1"},
        )
        assert slack.said("no jobs").place == "C1"


def test_doctor_names_what_is_missing(crew, connect):
    telegram, slack, discord, _ = map(connect, ("telegram", "slack", "discord", "mail"))
    assert crew("doctor").out.count("hears its") == 4
    slack.scopes.remove("im:history")
    discord.has_intent = False
    changes = {
        "telegram": telegram.settings | {"allowed_users": ["@me"]},
        "slack": slack.settings | {"app_token": "xoxb-wrong"},
    }
    crew.configure(channels=crew.config["channels"] | changes)
    found = " ".join(crew("doctor", "--json").out.split())
    for fault in (
        "'@me' in allowed_users is no numeric id",
        "scopes im:history.",
        "connections:write",
        "Message Content intent",
    ):
        assert fault in found


def test_a_plugin_adds_a_service(crew, connect, serving, monkeypatch):
    app = connect("telegram")
    monkeypatch.setitem(SERVICES.built_in, "pager", f"{Telegram.__module__}:Telegram")
    monkeypatch.setitem(CHANNELS.built_in, "pager", CHANNELS.built_in["telegram"])
    crew.configure(channels={"oncall": app.settings | {"type": "pager"}})
    with serving(app):
        app.write("Hello")
        assert app.said("Done.").place == "77"


def test_a_service_that_is_not_set_up_is_not_imported():
    program = "import sys, nightcrew.chats.feature, nightcrew.chats.listening; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"slack_sdk", "discord", "aiohttp", "imapclient", "smtplib", "nightcrew.chats.services"} & {*loaded}


def test_a_table_is_readable(crew, model, connect):
    slack = connect("slack")
    model.says("Sales:\n\n| Town | Sum |\n|---|--:|\n| **東京** | 1 < 2 |\n| Rome | 30 |\n\nThat is all.")
    crew("run", "Go", "--output", "notify:slack")
    assert slack.answers == ["Sales:\n\n```\nTown  Sum\n----  -----\n東京  1 &lt; 2\nRome  30\n```\n\nThat is all."]
    assert (
        without_tables("| A | B |\n|-|-|\n| x | [y](http://a.example) |")
        == "• **A:** x\n   **B:** [y](http://a.example)"
    )
    assert without_tables(code := "```\n| A | B |\n|-|-|\n```") == code


def test_one_daemon_of_a_cluster_listens_and_another_takes_over(crew, model, connect, postgres, tmp_path):
    apps = connect("telegram"), connect("slack"), connect("discord")
    crew.configure(database_url=postgres.new_database(), daemon={"dead_after": "4s"})
    other = Crew(tmp_path / "other", model.url)
    other.configure(**crew.config)
    try:
        first = other.daemon()
        for app in apps:
            app.await_listener()
            app.write("/help")
            app.said("Write to me")
        crew.daemon()
        first.kill()
        eventually(lambda: apps[1].socket is None and apps[2].socket is None)
        for app in apps:
            app.write("Hello")
        for app in apps:
            app.said("Done.")
    finally:
        other.close()
    assert [(len(app.answers), app.faults) for app in apps] == [(2, [])] * 3
    assert (apps[1].connections, apps[2].connections) == (2, 2)
