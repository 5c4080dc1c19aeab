"""Handing a whole task to an agent on another machine."""
