"""The database that all replicas share: SQLite on one machine, or PostgreSQL."""

import errno
import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import (
    URL,
    Column,
    Connection,
    ExceptionContext,
    Executable,
    Subquery,
    Table,
    create_engine,
    event,
    func,
    literal,
    make_url,
    select,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.storage.tables import service

# The database is away, busy or full. The same work may succeed later.
OUTAGES = (OperationalError, InterfaceError, InternalError, PoolTimeout)

_BUSY_TIMEOUT_S = 60
_POSTGRESQL = {
    "autocommit": True,
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
# A replica whose machine vanishes must not keep its locks.
_SESSION = (
    "SET idle_in_transaction_session_timeout = '60s'; SET tcp_keepalives_idle = 10; "
    "SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; SET jit = off"
)
_READ_ONLY = "25006"  # PostgreSQL's code for a write in a read-only session.
_TICK = update(service).values(tick=service.c.tick + 1).returning(service.c.tick)


class Database:
    def __init__(self, location: str) -> None:
        """A postgresql:// URL, or the path of an SQLite file."""
        url = _parse(location)
        self.is_local = url.get_backend_name() == "sqlite"
        self.name = location if self.is_local else url.set(query={}).render_as_string(hide_password=True)
        arguments = {"timeout": _BUSY_TIMEOUT_S, "isolation_level": None} if self.is_local else _POSTGRESQL
        self._engine = create_engine(url, connect_args=arguments, pool_size=8, max_overflow=-1, hide_parameters=True)
        event.listen(self._engine, "connect", _configure)
        event.listen(self._engine, "handle_error", _reconnect_after_failover)
        self._writer = threading.Lock()  # SQLite's own waiting is by sleeping and trying again.

    def read(self) -> Connection:
        """Each statement sees the latest commit."""
        return self._engine.connect()

    @contextmanager
    def write(self) -> Iterator[tuple[Connection, int]]:
        """A transaction that no other writer runs beside, on disk when the block ends, and its tick.

        Advancing the clock is what takes the lock, so ticks become visible in order.
        """
        with self._writer, self._transaction("BEGIN IMMEDIATE", "BEGIN") as connection:
            yield connection, advance_clock(connection)

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Every statement sees the same moment, and writers carry on."""
        patient = "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL idle_in_transaction_session_timeout = 0"
        with self._transaction("BEGIN", patient) as connection:
            yield connection

    @contextmanager
    def exclusive(self, name: str, *, wait: bool = True) -> Iterator[bool]:
        """A lock across all replicas, which ends with its holder. False if another has it and we are not to `wait`."""
        if self.is_local:
            folder = Path(self.name).with_name("locks")
            folder.mkdir(exist_ok=True)
            lock = FileLock(folder / name)
            with suppress(Timeout):
                lock.acquire(timeout=-1 if wait else 0, poll_interval=0.005)
            try:
                yield lock.is_locked
            finally:
                lock.release()
            return
        key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        with self.read() as connection:
            held = connection.scalar(select((func.pg_advisory_lock if wait else func.pg_try_advisory_lock)(key)))
            try:
                yield wait or bool(held)
            finally:
                if wait or held:
                    connection.execute(select(func.pg_advisory_unlock(key)))

    def is_outdated(self) -> bool:
        """Whether an earlier release made it, so that `migrate` would change its tables."""
        from alembic.migration import MigrationContext

        with suppress(DBAPIError), self.read() as connection:  # `migrate` reports that.
            return MigrationContext.configure(connection).get_current_revision() in known_versions()[1:]
        return False

    def migrate(self) -> None:
        with self.migrating() as connection:
            upgrade(connection)

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        """A transaction in which the tables may be changed."""
        from alembic.util import CommandError

        try:
            with self.exclusive("migrations"), self._transaction("BEGIN IMMEDIATE", "BEGIN") as connection:
                yield connection
        except CommandError as error:
            raise InputError(self.name, f"written by a later version of reelpick ({error})") from error
        except DBAPIError as error:
            raise InputError(self.name, str(error.orig).partition("\n")[0]) from error

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, in_sqlite: str, in_postgresql: str) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            connection.exec_driver_sql(in_sqlite if self.is_local else in_postgresql)
            yield connection


def advance_clock(connection: Connection) -> int:
    tick: int = connection.execute(_TICK).scalar_one()
    return tick


def upgrade(connection: Connection, version: str = "head") -> None:
    """Run the migrations up to a version of the database, by default the latest."""
    from alembic import command

    command.upgrade(_migrations(connection), version)


def known_versions() -> list[str]:
    """The database's versions, latest first."""
    from alembic.script import ScriptDirectory

    return [script.revision for script in ScriptDirectory.from_config(_migrations()).walk_revisions()]


def _migrations(connection: Connection | None = None) -> Any:
    """Alembic's settings. It takes long to import, so only what migrates does that."""
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "reelpick.storage:migrations")
    return config


def is_disk_full(error: Exception) -> bool:
    cause = getattr(error, "orig", error)
    codes = getattr(cause, "errno", None), getattr(cause, "sqlite_errorname", None), getattr(cause, "sqlstate", None)
    return not {errno.ENOSPC, errno.EDQUOT, "SQLITE_FULL", "53100"}.isdisjoint(codes)


def upsert(connection: Connection, table: Table, rows: Sequence[dict[str, Any]]) -> None:
    """Insert whole rows, in place of any with the same key."""
    if rows:
        connection.execute(_upsert(connection.dialect.name, table), rows)


@cache
def _upsert(dialect: str, table: Table) -> Executable:
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    rest = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    keys = list(table.primary_key)
    return insert.on_conflict_do_update(index_elements=keys, set_=rest) if rest else insert.on_conflict_do_nothing()


def rows_of(connection: Connection, name: str, like: Iterable[Column], rows: Sequence[Sequence[Any]]) -> Subquery:
    """Rows to join to, as one parameter, so that the statement is compiled once and served from indexes."""
    if connection.dialect.name == "sqlite":
        each = func.json_each(json.dumps(list(map(tuple, rows)))).table_valued("value").c.value
        columns = (func.json_extract(each, f"$[{at}]", type_=column.type) for at, column in enumerate(like))
    else:
        arrays = (literal([row[at] for row in rows], postgresql.ARRAY(column.type)) for at, column in enumerate(like))
        columns = (func.unnest(array, type_=column.type) for array, column in zip(arrays, like, strict=True))
    return select(*(values.label(column.name) for values, column in zip(columns, like, strict=True))).subquery(name)


def next_number(connection: Connection, table: Table) -> int:
    """There is one writer at a time, so no sequence is needed, and none has to be restored."""
    return (connection.scalar(select(func.max(table.c.number))) or 0) + 1


def _parse(location: str) -> URL:
    if "://" not in location:
        return URL.create("sqlite", database=location)
    with suppress(ArgumentError, ValueError):
        if (url := make_url(location)).get_backend_name() in ("postgresql", "postgres"):
            # Of several hosts, the first that answers may be a standby.
            hosts = ",".join(url.normalized_query.get("host", [url.host or ""]))
            primary = {"target_session_attrs": "read-write"} if "," in hosts else {}
            return url.set(drivername="postgresql+psycopg", query=primary | dict(url.query))
    raise ReelpickError("--database must be a URL such as postgresql://user:password@host/name")


def _reconnect_after_failover(context: ExceptionContext) -> None:
    """A server that has become a standby keeps its connections open. New ones find the primary."""
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY:
        context.is_disconnect = True  # Which closes every connection in the pool.


def _configure(connection: Any, _record: object) -> None:
    if isinstance(connection, sqlite3.Connection):
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
            connection.execute(f"PRAGMA {pragma}")
    else:
        connection.execute(_SESSION)
