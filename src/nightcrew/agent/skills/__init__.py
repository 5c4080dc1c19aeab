"""Instructions in the SKILL.md format."""
