"""Opens a history database, and brings its schema up to date. No message holds its password."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, Connection, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from lahar.api.errors import InputError
from lahar.history import schema

MIGRATIONS = Path(__file__).with_name("migrations")
_FORMS = "a file's path, sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME"
_CREDENTIALS = re.compile(r"(?i):.*@|password\s*=|^(postgres(ql)?|sqlite)[:+]", re.DOTALL)
_LOCK_SECONDS = 30
_MIGRATION_LOCK = 0x6C61686172
# With these, a server that has vanished is given up on within a minute.
_POSTGRES_DEFAULTS = {
    "application_name": "lahar",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "keepalives_idle": "20",
    "keepalives_interval": "10",
    "tcp_user_timeout": "40000",
}


class DatabaseError(InputError):
    """The database cannot be reached, or has refused a statement. It may work again later."""


class Database:
    def __init__(self, location: str) -> None:
        url = _parse(location)
        self.is_sqlite = url.drivername == "sqlite"
        self.name = str(url.database) if self.is_sqlite else _public(url)
        self._secrets = _passwords(url)
        try:
            self._engine = create_engine(url, hide_parameters=True)
        except ImportError:
            raise InputError("PostgreSQL needs a driver: pip install 'psycopg[binary]'") from None
        except (ArgumentError, ValueError, TypeError):
            raise InputError(f"{self.name}: an option after its ? is not valid") from None
        if self.is_sqlite:
            event.listen(self._engine, "connect", _set_up_sqlite)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.dispose()

    def migrate(self, *, create: bool) -> None:
        """Bring the schema to this release's version. Only `create` makes one from nothing."""
        if self.is_sqlite and not create and not os.path.exists(self.name):  # noqa: PTH110
            raise InputError(f"{self.name}: there is no such file; `lahar record` makes it")
        with self.reading() as connection:
            version = self._version(connection)
        if version == schema.VERSION:
            return
        if not (version or create):
            raise InputError(f"{self.name}: it holds no history; `lahar record` writes one")
        if self.is_sqlite:
            with self._connected() as connection:  # so that readers do not hold up the recorder
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        with self.writing() as connection:
            if not self.is_sqlite:
                connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
            _upgrade(connection)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees one state of the database."""
        with self._connected() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that is committed if the block ends well."""
        with self._connected() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            self._engine.dispose()
            cause = str(error.orig)
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
            raise DatabaseError(f"{self.name}: {cause.strip().partition(chr(10))[0]}") from None

    def _version(self, connection: Connection) -> int:
        if not inspect(connection).has_table(schema.VERSION_TABLE):
            return 0
        found = connection.scalar(text(f"SELECT version_num FROM {schema.VERSION_TABLE}"))
        if found not in map(str, range(1, schema.VERSION + 1)):
            raise InputError(
                f"{self.name}: its schema has version {found!r}, and this Lahar knows versions up "
                f"to {schema.VERSION}; upgrade Lahar to use it"
            )
        return int(found)


def _parse(location: str) -> URL:
    """The text is never quoted: where it cannot be read, nobody knows which part is secret."""
    location = location.strip()
    if "://" not in location:
        if not location or _CREDENTIALS.search(location):
            raise InputError(f"--database: expected {_FORMS}")
        return URL.create("sqlite", database=os.path.expanduser(location))  # noqa: PTH111
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise InputError(f"--database: expected {_FORMS}") from None
    backend = url.get_backend_name()
    if backend == "sqlite":
        if url.host or url.username or url.database in (None, "", ":memory:"):
            raise InputError("--database: expected sqlite:///relative.db or sqlite:////absolute.db")
        return url.set(drivername="sqlite")
    if backend not in ("postgres", "postgresql"):
        raise InputError(f"--database: {backend} is not supported; use SQLite or PostgreSQL")
    # The rest of such a password would be taken for the host, and shown.
    spare = location.count("@") > 1 + (url.username or "").count("@")
    if spare or "@" in (url.host or "") or re.search("password=[^&]*@", location):
        raise InputError("--database: write each @ in the password as %40")
    return url.set(drivername="postgresql+psycopg", query=_POSTGRES_DEFAULTS | dict(url.query))


def _public(url: URL) -> str:
    return URL.create(
        "postgresql", url.username, None, url.host, url.port, url.database
    ).render_as_string()


def _passwords(url: URL) -> list[str]:
    options = url.normalized_query.items()
    found = [each for key, values in options if "password" in key.lower() for each in values]
    return sorted(filter(None, [url.password, *found]), key=len, reverse=True)


def _set_up_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    # Left to itself, the driver would begin no transaction for reads or changes of the schema.
    connection.isolation_level = None
    connection.execute(f"PRAGMA busy_timeout = {_LOCK_SECONDS * 1000}")
    # A power cut may then undo the last batches, but each with its checkpoint.
    connection.execute("PRAGMA synchronous = NORMAL")


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, str(schema.VERSION))
