"""Jobs, and the timer that turns their slots into runs."""
