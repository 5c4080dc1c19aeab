"""Where a run's commands execute."""
