"""Load a platform's existing videos or GIFs from CSV or Parquet, as events that live ones outrank."""

import hashlib
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError
from tqdm import tqdm

from reelpick.media.container import open_file
from reelpick.pipelines.csv_rows import read_rows
from reelpick.pipelines.editions import Editions
from reelpick.pipelines.events import apply_events
from reelpick.pipelines.fetch import Fetcher
from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.events import GifCreated, VideoUploaded, check_time, from_microseconds, name_faults
from reelpick.storage.files import content_hash
from reelpick.storage.store import Store

_KINDS: dict[str, tuple[type[VideoUploaded | GifCreated], tuple[str, ...]]] = {
    "videos": (VideoUploaded, ("video_id", "uri")),
    "gifs": (GifCreated, ("user_id", "gif_id", "video_id", "start_s", "end_s")),
}
_ROWS_AT_ONCE = 200
_REST = 2.0  # Times as long as each page took, in which live traffic has the database to itself.


def backfill(store: Store, fetcher: Fetcher, kind: str, path: Path, refuse: Callable[[InputError], object]) -> int:
    """Gives the number of rows applied. A run that was cut short carries on where it was."""
    with open_file(path) as file:
        is_parquet = file.read(4) == b"PAR1"
        file.seek(0)
        name = f"{kind}-{content_hash(file)}"
    model, columns = _KINDS[kind]
    done, applied, editions = int(store.notes.get("backfill", name) or 0), 0, Editions(store)
    fields, numbers = list(model.model_fields), ("start_s", "end_s")
    everything = _parquet_rows(path, columns) if is_parquet else read_rows(path, columns, fields, numbers)
    rows = iter(tqdm(islice(everything, done, None), initial=done, unit="row", delay=1, leave=False, disable=None))
    while page := list(islice(rows, _ROWS_AT_ONCE)):
        events, places = [], {}
        for number, row in page:
            place = f"{'row' if is_parquet else 'line'} {number}"
            try:
                events.append(_event(model, row, fetcher))
                places[id(events[-1])] = place
            except (ValidationError, ReelpickError) as error:
                cause = name_faults(error.errors()) if isinstance(error, ValidationError) else error
                refuse(InputError(path, f"{place}: {cause}"))
        start = time.monotonic()
        refused = apply_events(store, editions, events, backfill=True).refused
        for event, reason in refused:
            refuse(InputError(path, f"{places[id(event)]}: {reason}"))
        done, applied = done + len(page), applied + len(events) - len(refused)
        store.notes.put("backfill", name, str(done))
        time.sleep(_REST * (time.monotonic() - start))
    store.notes.put("backfill", name, "0")  # So a second run tries the refused rows again.
    return applied


def _event(
    model: type[VideoUploaded | GifCreated], row: dict[str, Any], fetcher: Fetcher
) -> VideoUploaded | GifCreated:
    fields = {name: value for name in model.model_fields if (value := row.get(name)) not in (None, "")}
    fields |= {name: str(value) for name, value in fields.items() if name.endswith("_id") and isinstance(value, int)}
    # The same row always makes the same event. With no time of its own it is older than any other.
    defaults = {"event_id": "backfill", "occurred_at": fields.get("created_at", from_microseconds(0))}
    event = model.model_validate(defaults | fields)
    check_time(event)
    for name in ("created_at", "occurred_at"):  # Such as 20270131, or a spreadsheet's count of days.
        if isinstance(fields.get(name), str) and getattr(event, name).year == 1970:
            raise ReelpickError(f"{name} {fields[name]!r} reads as 1970: write it as 2027-01-31T12:00Z")
    if isinstance(event, VideoUploaded):
        fetcher.check(event.uri or "")
    digest = hashlib.sha256(event.model_dump_json().encode()).hexdigest()[:32]
    return event if "event_id" in fields else event.model_copy(update={"event_id": f"backfill-{digest}"})


def _parquet_rows(path: Path, columns: tuple[str, ...]) -> Iterator[tuple[int, dict[str, Any]]]:
    try:
        with pq.ParquetFile(path) as file:
            if missing := [name for name in columns if name not in file.schema_arrow.names]:
                raise InputError(path, f"it has no column {', '.join(missing)}")
            yield from enumerate((row for batch in file.iter_batches(_ROWS_AT_ONCE) for row in batch.to_pylist()), 1)
    except (pa.ArrowException, OSError) as error:
        raise InputError(path, "not a whole Parquet file") from error
