"""Living with a home: the morning report, retention, backups."""
