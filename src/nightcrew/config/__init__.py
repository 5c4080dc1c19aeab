"""Typed settings, read from config.yaml and .env."""
