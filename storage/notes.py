"""Small named texts that replicas share."""

import secrets

from sqlalchemy import delete, func, select

from reelpick.schemas.events import from_now_us
from reelpick.storage.database import Database, upsert
from reelpick.storage.tables import notes


class Notes:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, kind: str, name: str) -> str | None:
        with self._database.read() as connection:
            return connection.scalar(select(notes.c.value).where(notes.c.kind == kind, notes.c.name == name))

    def recent(self, kind: str, within_s: float) -> dict[str, str]:
        fresh = select(notes.c.name, notes.c.value).where(notes.c.kind == kind, notes.c.at_us >= from_now_us(-within_s))
        with self._database.read() as connection:
            return {row.name: row.value for row in connection.execute(fresh)}

    def latest_us(self, kind: str) -> int:
        """When a note of this kind was last written, or 0."""
        with self._database.read() as connection:
            return connection.scalar(select(func.max(notes.c.at_us)).where(notes.c.kind == kind)) or 0

    def put(self, kind: str, name: str, value: str, *, lifetime_s: float | None = None) -> None:
        """With `lifetime_s`, older notes of its kind are dropped."""
        with self._database.write() as (connection, _):
            upsert(connection, notes, [{"kind": kind, "name": name, "value": value, "at_us": from_now_us(0)}])
            if lifetime_s:
                connection.execute(delete(notes).where(notes.c.kind == kind, notes.c.at_us < from_now_us(-lifetime_s)))

    def secret(self, name: str) -> str:
        """Made by whoever first asks."""
        with self._database.exclusive("secrets"):
            if (value := self.get("secret", name)) is None:
                self.put("secret", name, value := secrets.token_urlsafe(32))
        return value
