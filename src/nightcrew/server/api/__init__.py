"""The JSON routes. Each parses, calls what the command line calls, and answers."""
