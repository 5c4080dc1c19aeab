"""Mailboxes between agents."""
