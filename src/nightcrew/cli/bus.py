"""`bus`."""

from typing import Annotated

import typer

from nightcrew.app import open_home
from nightcrew.bus import mailboxes
from nightcrew.cli.common import Json, print_json, print_table, say, tell, text_or_stdin, warn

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
    taken = mailboxes.drain(open_home(), name)
    if json:
        return print_json([message.described() for message in taken])
    for message in taken:
        say(f"{message.sender}: " + message.text.replace("\n", "\n  "))
    if not taken:
        tell("No messages.")


@app.command()
def peers(name: As = None, json: Json = False) -> None:
    """List the other mailboxes."""
    home = open_home()
    names = mailboxes.peers(home, name)["peers"]
    if json:
        return print_json(names)
    bridged = mailboxes.known(home)
    rows = [(peer, "peerbus" if bridged[peer] else "here", mailboxes.unread(home, peer)) for peer in names]
    print_table(("name", "where", "waiting"), rows, "No peers. `nightcrew bus drain --as NAME` opens a mailbox.")
