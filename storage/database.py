"""The embedded database: SQLite, shared by the service's processes."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DatabaseError

from reelpick.schemas.errors import InputError

_BUSY_TIMEOUT_S = 60


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": _BUSY_TIMEOUT_S, "isolation_level": None},
            pool_size=16,
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", _configure)
        self._writer = threading.Lock()  # SQLite's own waiting is by sleeping and trying again.

    def read(self) -> Connection:
        """Each statement sees the latest commit."""
        return self._engine.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that no other writer runs beside, on disk when the block ends."""
        with self._writer, self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", "reelpick.storage:migrations")
        try:
            with self.write() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except CommandError as error:
            raise InputError(self._path, f"written by a later version of reelpick ({error})") from error
        except DatabaseError as error:
            raise InputError(self._path, str(error.orig)) from error

    def close(self) -> None:
        self._engine.dispose()


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
