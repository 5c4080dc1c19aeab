"""The operator board: cards that become runs."""
