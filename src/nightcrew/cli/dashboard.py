"""`dashboard`."""

import time
from typing import Annotated

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import Json, print_json, say, tell, warn
from nightcrew.errors import NightcrewError
from nightcrew.policy import access
from nightcrew.policy.guard import refuse_inside_a_run
from nightcrew.runs import owners
from nightcrew.server import address
from nightcrew.units import format_duration

START_PATIENCE = 30.0
NO_DAEMON = "No daemon serves it yet. Start one with `nightcrew daemon start`."


def dashboard(
    token: Annotated[bool, typer.Option("--token", help="Print the API's bearer token instead.")] = False,
    json: Json = False,
) -> None:
    """Print the link that signs you in to the dashboard."""
    refuse_inside_a_run("sign in to the dashboard")
    home = open_home()
    if token:
        return print_json({"token": access.token(home)}) if json else say(access.token(home))
    deadline = time.monotonic() + START_PATIENCE
    while owners.daemon_is_here(home) and not address.is_served(home) and time.monotonic() < deadline:
        obstacle = address.obstacle(home)
        time.sleep(0.2)
        if obstacle and not address.is_served(home):
            raise NightcrewError(obstacle)
    if home.url.endswith(":0"):  # the port is picked when a daemon starts
        raise NightcrewError(NO_DAEMON)
    link = f"{home.url}/signin?key={access.issue(home, 'link')}"
    print_json({"url": link, "serving": address.is_served(home)}) if json else say(link)
    if address.is_served(home):
        tell(f"Open it within {format_duration(access.LIFE['link'])}. Whoever does can run commands as you.")
    else:
        warn(address.obstacle(home) or NO_DAEMON)
