"""What agents remember, with its history."""
