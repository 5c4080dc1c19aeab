"""Installing and running outside agents."""
