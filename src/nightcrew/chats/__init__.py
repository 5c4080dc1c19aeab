"""Messages from people, on chat services."""
