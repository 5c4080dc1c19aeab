"""`cron import` and `cron export`."""

import typer

app = typer.Typer()
