"""The open web: searching it, and reading its pages."""
