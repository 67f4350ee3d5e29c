"""The editions that a service has: the live one, the one being built, and the one to roll back to."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import Connection, delete, insert, select, tuple_, update

from reelpick.schemas.editions import Description
from reelpick.schemas.errors import ReelpickError
from reelpick.storage.bucket import Bucket
from reelpick.storage.database import Database, next_number, rows_of
from reelpick.storage.tables import Record, editions, encodings, scenes, service, vectors, videos
from reelpick.storage.users import empty_outdated

MODEL_FILES = ("weights.safetensors", "config.json")
_PAGE = 2000

_CANDIDATE = select(editions).join(service, service.c.candidate == editions.c.number).subquery()
# Ready videos that lack the candidate's files.
OWED = videos.c.prepared_tick.between(
    select(_CANDIDATE.c.retired_tick).scalar_subquery(), select(_CANDIDATE.c.wanted_tick).scalar_subquery()
)


class Registry:
    def __init__(self, database: Database, bucket: Bucket) -> None:
        self._database, self._bucket = database, bucket

    def pointers(self) -> Record:
        """The clock's `tick`, and the `live`, `candidate` and `previous` editions' numbers."""
        with self._database.read() as connection:
            return connection.execute(select(service)).one()

    def get(self, number: int) -> Record:
        with self._database.read() as connection:
            return connection.execute(select(editions).where(editions.c.number == number)).one()

    def describe(self, number: int) -> Description:
        return Description.model_validate(self.get(number).description)

    def live(self) -> Description:
        return self.describe(self.pointers().live)

    def all(self) -> Sequence[Record]:
        with self._database.read() as connection:
            return connection.execute(select(editions).order_by(editions.c.number)).all()

    def keep_model(self, folder: Path, name: str) -> None:
        for file in MODEL_FILES:
            with (folder / file).open("rb") as source:
                if self._bucket.size(f"models/{name}/{file}") != (folder / file).stat().st_size:  # It may be live.
                    self._bucket.copy(source, f"models/{name}/{file}")

    @contextmanager
    def model(self, name: str) -> Iterator[Path]:
        """A kept model, as a folder on this machine."""
        with TemporaryDirectory() as folder:
            for file in MODEL_FILES:
                with self._bucket.open(f"models/{name}/{file}") as source, Path(folder, file).open("wb") as copy:
                    shutil.copyfileobj(source, copy, 2**23)
            yield Path(folder)

    def propose(self, description: Description, *, checked: bool, note: str | None = None) -> int:
        """Make it the candidate, in place of any other, or live at once in a new service.

        Proposing the candidate again carries on with it, and the previous edition keeps what it has.
        """
        with self._database.write() as (connection, tick):
            now = connection.execute(select(service)).one()
            kept = connection.execute(select(editions).where(editions.c.number.in_(_kept(now))))
            number = next((row.number for row in kept if row.description == description.model_dump(mode="json")), None)
            if number is None:
                number = next_number(connection, editions)
                row = dict.fromkeys(("retired_tick", "wanted_tick", "users_tick", "users_number"), 0)
                row |= {"number": number, "checked": False}
                connection.execute(insert(editions).values(description=description.model_dump(mode="json"), **row))
            if now.live in (None, number):
                connection.execute(update(service).values(live=number, candidate=None))
                return number
            this = update(editions).where(editions.c.number == number)
            if number != now.candidate:
                connection.execute(this.values(wanted_tick=tick, checked=False, note=None))
                connection.execute(update(service).values(candidate=number))
            if checked:
                connection.execute(this.values(checked=True, note=note))
        return number

    def redescribe(self, number: int, description: Description) -> None:
        """Replace an edition's description with one that means the same models and features."""
        self._change(number, description=description.model_dump(mode="json"))

    def approve(self, number: int, note: str) -> None:
        self._change(number, checked=True, note=note)

    def refuse(self, number: int, reason: str) -> None:
        with self._database.write() as (connection, _):
            refuse_candidate(connection, number, reason)

    def advance(self, number: int, revision: int, user_number: int) -> None:
        self._change(number, users_tick=revision, users_number=user_number)

    def flip(self, number: int) -> bool:
        """Make the candidate live, unless a video still lacks its files."""
        with self._database.write() as (connection, tick):
            now = connection.execute(select(service)).one()
            if now.candidate != number or connection.scalar(select(videos.c.number).where(OWED).limit(1)) is not None:
                return False
            connection.execute(update(editions).where(editions.c.number == now.live).values(retired_tick=tick))
            empty_outdated(connection, tick, now.live)
            connection.execute(update(service).values(live=number, candidate=None, previous=now.live))
        return True

    def roll_back(self) -> int:
        """Make the previous edition the candidate, or else call off a promotion. Gives the one that will be live."""
        now = self.pointers()
        if now.candidate not in (None, now.previous):
            self.refuse(now.candidate, "called off by a rollback")
            return int(now.live)
        if now.previous is None:
            raise ReelpickError("there is no earlier model to roll back to")
        return self.propose(self.describe(now.previous), checked=True, note="rolled back to")

    def purge(self) -> bool:
        """Remove a page of what dropped editions left. False once nothing is left."""
        rows = self.all()  # Before the pointers, or a new candidate could look dropped.
        kept = _kept(self.pointers())
        dropped = next((row for row in rows if row.number not in kept and row.users_tick >= 0), None)
        if dropped is None:
            return False
        extractor = dropped.description["spec"]["extractor"]
        leftovers = [(encodings, encodings.c.edition == dropped.number)]
        if not any(row.number in kept and row.description["spec"]["extractor"] == extractor for row in rows):
            leftovers += [(table, table.c.extractor == extractor) for table in (vectors, scenes)]
        for table, which in leftovers:
            with self._database.read() as connection:  # The search may be long, so is not made under the write lock.
                keys = connection.execute(select(*table.primary_key).where(which).limit(_PAGE)).all()
            if keys:
                with self._database.write() as (connection, _):
                    if _kept(connection.execute(select(service)).one()) == kept:
                        page = rows_of(connection, "page", table.primary_key, keys)
                        connection.execute(delete(table).where(tuple_(*table.primary_key).in_(select(page))))
                return True
        self._change(dropped.number, users_tick=-1)
        return True

    def _change(self, number: int, **values: object) -> None:
        with self._database.write() as (connection, _):
            connection.execute(update(editions).where(editions.c.number == number).values(values))


def refuse_candidate(connection: Connection, number: int | None, reason: str) -> None:
    if connection.execute(update(service).where(service.c.candidate == number).values(candidate=None)).rowcount:
        connection.execute(update(editions).where(editions.c.number == number).values(note=reason))


def _kept(pointers: Record) -> list[int]:
    return [number for number in (pointers.live, pointers.candidate, pointers.previous) if number]
