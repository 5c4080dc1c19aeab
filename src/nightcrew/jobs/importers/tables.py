from sqlalchemy import JSON, Column, String, Table

from nightcrew.store.schema import Serial, metadata

# Both are empty but while an import is on its way.
imports = Table(
    "imports",
    metadata,
    Column("id", String, primary_key=True),
    Column("owner", String, nullable=False),
    Column("status", String, nullable=False),  # staging, then decided or dropped
)

staged_jobs = Table(
    "staged_jobs",
    metadata,
    Column("position", Serial, primary_key=True),
    Column("import_id", String, nullable=False),
    Column("job", JSON, nullable=False),
)
