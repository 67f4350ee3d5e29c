"""A user's history is their latest GIFs, up to a limit.

Older GIFs are kept but not used. Throwing them away would make the history depend on the order of events, since
deleting one of the latest brings an older one back.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, cast, delete, select, tuple_

from reelpick.schemas import limits
from reelpick.storage.tables import TEXT_BY_CODE_POINT, gifs, users, vectors

# For a query that joins `gifs` to `users`.
IN_HISTORY = users.c.first_created_us.is_(None) | (
    tuple_(gifs.c.created_us, gifs.c.gif_id) >= tuple_(users.c.first_created_us, users.c.first_gif_id)
)

Place = tuple[int, str]  # Of a GIF among its user's: `created_us`, then `gif_id`.
_PLACE = gifs.c.created_us, cast(gifs.c.gif_id, TEXT_BY_CODE_POINT)


def move_start(connection: Connection, user: dict[str, Any]) -> set[str]:
    """Set where the history starts in `user`, a row of `users` whose GIFs have changed and have been counted.

    Gives the videos of the GIFs that have thereby left or entered the history.
    """
    own = (gifs.c.user_id == user["user_id"]) & gifs.c.created_us.is_not(None)
    before: Place | None = user["first_gif_id"] and (user["first_created_us"], user["first_gif_id"])
    after: Place | None = None
    if user["gif_count"] > limits.MAX_HISTORY:
        latest_first = select(*gifs.c["created_us", "gif_id"]).where(own).order_by(*(part.desc() for part in _PLACE))
        created_us, gif_id = connection.execute(latest_first.offset(limits.MAX_HISTORY - 1).limit(1)).one()
        after = created_us, gif_id
    if after == before:
        return set()
    user["first_created_us"], user["first_gif_id"] = after or (None, None)
    passed = own & _between(before, after)
    its_gifs = select(gifs.c.gif_id).where(passed)
    connection.execute(delete(vectors).where(vectors.c.user_id == user["user_id"], vectors.c.gif_id.in_(its_gifs)))
    return set(connection.scalars(select(gifs.c.video_id).where(passed)))


def _between(*starts: Place | None) -> ColumnElement[bool]:
    """The GIFs from the earlier of two starts up to the later. None stands for the user's very first GIF."""
    *earlier, later = sorted(filter(None, starts))
    up_to_later = tuple_(*_PLACE) < later
    return up_to_later & (tuple_(*_PLACE) >= earlier[0]) if earlier else up_to_later
