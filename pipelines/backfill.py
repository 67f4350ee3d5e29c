"""Load a platform's existing videos or GIFs from CSV or Parquet, as events that live ones outrank."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from reelpick.media.container import open_file
from reelpick.pipelines.backfill_rows import NO_EVENT_ID, BackfillEvent, EventTable
from reelpick.pipelines.editions import Editions
from reelpick.pipelines.events import apply_events
from reelpick.pipelines.fetch import Fetcher
from reelpick.schemas.errors import InputError, NotFoundError, ReelpickError
from reelpick.schemas.events import VideoUploaded, from_now_us
from reelpick.storage.files import content_hash
from reelpick.storage.store import Store

_ROWS_AT_ONCE = 200
_REST = 2.0  # Times as long as each page took, in which live traffic has the database to itself.

Report = Callable[[InputError], object]


def backfill(store: Store, fetcher: Fetcher, kind: str, path: Path, refuse: Report, warn: Report) -> int:
    """Apply a file's rows, and return how many. A run that was cut short carries on where it was.

    `warn` is first told what the file holds that is not used. `refuse` is then told of each row that is skipped.
    """
    table = EventTable(path, kind)
    for ignored in table.check():
        warn(InputError(path, ignored))
    with open_file(path) as file:
        name = f"{kind}-{content_hash(file)}"
    done, applied, editions = int(store.notes.get("backfill", name) or 0), 0, Editions(store)
    first_run_us = _first_run_us(store, name)
    left = islice(enumerate(table), done, None)
    rows = iter(tqdm(left, initial=done, unit="row", delay=1, leave=False, disable=None))
    while page := list(islice(rows, _ROWS_AT_ONCE)):
        events = []
        for number, row in page:
            try:
                event = table.event(row)
                if isinstance(event, VideoUploaded):
                    fetcher.check(event.uri or "")
            except ReelpickError as error:
                refuse(InputError(path, f"{row.place}: {error}"))
            else:
                events.append(_with_id(store, event, first_run_us, number))
        start = time.monotonic()
        apply_events(store, editions, events, backfill=True)
        done, applied = done + len(page), applied + len(events)
        store.notes.put("backfill", name, str(done))
        time.sleep(_REST * (time.monotonic() - start))
    store.notes.put("backfill", name, "0")  # So a second run tries the refused rows again.
    return applied


def _first_run_us(store: Store, name: str) -> int:
    """Return when a file was first backfilled, which is now if it never was."""
    if (noted := store.notes.get("backfill-started", name)) is None:
        store.notes.put("backfill-started", name, noted := str(from_now_us(0)))
    return int(noted)


def _with_id(store: Store, event: BackfillEvent, first_run_us: int, row_number: int) -> BackfillEvent:
    """Give an id to an event whose row has none.

    Of two events with the same time, the greater id wins. These ids rise from file to file and from row to row, so a
    correction replaces what it corrects. An unchanged video keeps its id, or it would be fetched and processed again.
    """
    if event.event_id != NO_EVENT_ID:
        return event
    digest = hashlib.sha256(event.model_dump_json().encode()).hexdigest()[:32]
    event_id = f"backfill_{first_run_us}_{row_number:012}_{digest}"  # Greater than earlier releases' `backfill-DIGEST`.
    if isinstance(event, VideoUploaded):
        with suppress(NotFoundError):
            if (stored_id := store.videos.get(event.video_id).event_id).endswith(digest):
                event_id = stored_id
    return event.model_copy(update={"event_id": event_id})
