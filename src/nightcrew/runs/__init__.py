"""A run is its journal: specs, statuses, ownership, and the seams that work plugs into."""
