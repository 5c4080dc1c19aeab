"""The outbox, and the channels that it empties into."""
