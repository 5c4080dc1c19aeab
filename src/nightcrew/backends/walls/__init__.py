"""Contained commands: what a command can do, whatever it is called. `plan.Walls` says what, and `enclosure` does it."""
