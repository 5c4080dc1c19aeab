"""`bus`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from nightcrew.app import open_home
from nightcrew.bus import mailboxes, reading
from nightcrew.cli.common import Json, print_json, print_table, say, tell, text_or_stdin, warn
from nightcrew.cli.options import OUTPUT, RUN_OPTIONS, taking

app = typer.Typer()
As = Annotated[str | None, typer.Option("--as", metavar="NAME", help="Whose mailbox. Default: bus.name.")]
Text = Annotated[str, typer.Argument(help="The message, or - to read it from stdin.")]


@app.command()
def send(to: str, text: Text, name: As = None, json: Json = False) -> None:
    """Put a message in another agent's mailbox."""
    result = mailboxes.send(open_home(), name, to, {"text": text_or_stdin(text)})
    print_json(result) if json else say(f"Sent to {to}.")


@app.command()
def broadcast(text: Text, name: As = None, json: Json = False) -> None:
    """Put a message in every other mailbox."""
    home = open_home()
    result = mailboxes.broadcast(home, name, {"text": text_or_stdin(text)})
    for full in result.get("full", []):
        warn(f"The mailbox '{full}' is full, and did not get it.")
    if not mailboxes.peers(home, name)["peers"] and not home.config.bus.mcp_server:
        warn("There is no other mailbox, so nobody got it.")
    print_json(result) if json else say("Broadcast.")


@app.command()
def drain(name: As = None, json: Json = False) -> None:
    """Print the unread messages, oldest first, and take them out of the mailbox."""
    with reading.everything(open_home(), name) as taken:
        if json:
            print_json([message.described() for message in taken])
        else:
            for message in taken:
                say(f"{message.sender}: " + message.text.replace("\n", "\n  "))
        sys.stdout.flush()  # while a reader that has gone still leaves them in the mailbox
    if not (taken or json):
        tell("No messages.")


@app.command()
def peers(name: As = None, json: Json = False) -> None:
    """List the other mailboxes."""
    home = open_home()
    names = mailboxes.peers(home, name)["peers"]
    if json:
        return print_json(names)
    bridged = mailboxes.known(home)

    def counts(peer: str) -> list[int]:
        return [mailboxes.unread(home, peer, which) for which in (mailboxes.READABLE, mailboxes.SET_ASIDE)]

    rows = [(peer, "peerbus" if bridged[peer] else "here", *counts(peer)) for peer in names]
    print_table(
        ("name", "where", "waiting", "set aside"), rows, "No peers. `nightcrew bus drain --as NAME` opens a mailbox."
    )


@app.command()
@taking(OUTPUT, RUN_OPTIONS)
def watch(
    every: Annotated[str | None, typer.Option(metavar="DURATION", help="How often. Default: 5m.")] = None,
    name: As = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Have an agent handle a mailbox on a timer. An empty mailbox calls no model. Run it again to change the job."""
    from nightcrew.bus import watch as watching
    from nightcrew.cli.cron import announce

    home = open_home()
    announce(home, "Set up", watching.watch(home, name, every, str(Path.cwd()), **options), json)
    tell(f"Its rules are yours to edit: {watching.skill_path(home)}")
