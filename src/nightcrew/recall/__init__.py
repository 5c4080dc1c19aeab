"""Full-text search of past prompts and results."""
