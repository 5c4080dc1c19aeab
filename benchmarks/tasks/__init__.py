"""Small tasks of the kind that users schedule, for any model."""
