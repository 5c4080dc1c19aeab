"""The built-in agent's tools, a file for each group."""
