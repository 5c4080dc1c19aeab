"""Executors other than our own agent: outside agents on this machine, and tasks on other machines."""
