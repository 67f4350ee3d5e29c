"""Events that wait to be published: videos' results, and erasures that came over HTTP."""

from collections.abc import Callable
from typing import get_args

from sqlalchemy import Connection, delete, func, insert, select, tuple_

from reelpick.schemas.events import Announcement, HighlightsReady
from reelpick.storage.database import Database, next_number
from reelpick.storage.tables import outbox

_PAGE = 200
_KINDS = {kind.__name__: kind for kind in get_args(Announcement)}


def add(connection: Connection, event: Announcement) -> None:
    row = {"number": next_number(connection, outbox), "kind": type(event).__name__, "event": event.model_dump_json()}
    connection.execute(
        insert(outbox), row | {"video_id": event.video_id if isinstance(event, HighlightsReady) else None}
    )


def drain(database: Database, publish: Callable[[list[Announcement]], object]) -> bool:
    """Publish the oldest, then forget them. One replica does so at a time, to keep each video's in order."""
    oldest = select(outbox).order_by(outbox.c.number).limit(_PAGE)
    with database.read() as connection:
        if connection.execute(oldest.limit(1)).first() is None:
            return False
    with database.exclusive("outbox", wait=False) as held:
        if not held:
            return False
        with database.read() as connection:
            rows = connection.execute(oldest).all()
        publish([_KINDS[row.kind].model_validate_json(row.event) for row in rows])
        # A deletion may have freed a number for another event meanwhile.
        sent = tuple_(outbox.c.number, outbox.c.event).in_([(row.number, row.event) for row in rows])
        with database.write() as (connection, _):
            connection.execute(delete(outbox).where(sent))
    return True


def count(database: Database) -> int:
    with database.read() as connection:
        return connection.execute(select(func.count()).select_from(outbox)).scalar_one()
