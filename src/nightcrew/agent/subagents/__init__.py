"""Runs that a run starts and waits for."""
