"""Run by Alembic, inside the transaction that `lahar.history.database` has begun."""

from alembic import context

from lahar.history.schema import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
context.run_migrations()
