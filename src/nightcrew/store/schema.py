"""What tables are declared with. Each part owns its tables, and they all join this metadata."""

from sqlalchemy import BigInteger, Column, Double, Integer, MetaData, String, Table

# The newest revision under migrations/versions. Naming it here spares every command the import of Alembic.
FORMAT = "0002"

metadata = MetaData(
    naming_convention={"ix": "%(table_name)s_by_%(column_0_N_name)s", "uq": "%(table_name)s_one_%(column_0_N_name)s"}
)

Time = Double  # seconds since the epoch
Money = BigInteger  # nanodollars
Serial = BigInteger().with_variant(Integer, "sqlite")  # SQLite counts up only a plain INTEGER key

version = Table("alembic_version", metadata, Column("version_num", String(32), primary_key=True))
