"""nightcrew's own tools, served to other agents over MCP."""
