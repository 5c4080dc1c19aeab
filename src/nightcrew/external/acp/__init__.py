"""Outside agents as the doers of a run: their processes, their record in the journal, and the Agent Client Protocol."""
