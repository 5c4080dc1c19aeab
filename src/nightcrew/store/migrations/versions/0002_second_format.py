"""The second format."""

from importlib import import_module

revision = "0002"
down_revision = "0001"

STEPS: list[str] = [
    # Modules of `format2`, each with an `upgrade()`.
    "batches",
    "bus",
    "job_ids",  # before any step that moves a run's notes
    "event_queues",
    "staged_imports",
    "imported_from",
    "turns",
    "typed_specs",
    "typed_entries",
    "blobs",
    "outbox_lines",
    "holds",
    "chat_inbox",
    "sources",
    "recall",  # after any step that changes a run's spec or its messages
    "grant_scopes",
]


def upgrade() -> None:
    for step in STEPS:
        import_module(f"nightcrew.store.migrations.format2.{step}").upgrade()
