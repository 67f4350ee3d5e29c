"""Read a platform's table of videos or GIFs as events."""

import difflib
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from pydantic import ValidationError

from reelpick.media.container import open_file
from reelpick.pipelines.cells import CellError, Row, bare_name, check_id, is_blank, read_time
from reelpick.pipelines.csv_rows import CsvTable
from reelpick.pipelines.parquet_rows import ParquetTable
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import GifCreated, VideoUploaded, check_time, from_microseconds, name_faults

BackfillEvent = VideoUploaded | GifCreated

NO_EVENT_ID = "backfill"  # The `event_id` of a row that has none.
_KINDS: dict[str, tuple[type[BackfillEvent], tuple[str, ...]]] = {
    "videos": (VideoUploaded, ("video_id", "uri")),
    "gifs": (GifCreated, ("user_id", "gif_id", "video_id", "start_s", "end_s")),
}
_NUMBERS, _TIMES = ("start_s", "end_s"), ("created_at", "occurred_at")


class EventTable:
    """A CSV or Parquet file whose columns are the fields of one kind of event."""

    def __init__(self, path: Path, kind: str) -> None:
        self._model, self._required = _KINDS[kind]
        self._optional = [name for name in self._model.model_fields if name not in self._required]
        with open_file(path) as file:
            is_parquet = file.read(4) == b"PAR1"
        self._table: CsvTable | ParquetTable = (
            ParquetTable(path, self._required, self._optional)
            if is_parquet
            else CsvTable(path, self._required, self._optional, _NUMBERS)
        )

    def __iter__(self) -> Iterator[Row]:
        return iter(self._table)

    def check(self) -> list[str]:
        """Read the whole file, so that a fault of all of it is raised now. Return a line for each thing it ignores."""
        placeholders, first = Counter[str](), dict[str, str]()
        for row in self._table:
            try:
                self._cells(row)
            except CellError:
                continue  # It is named when its turn comes.
            for name in self._optional:
                if isinstance(text := row.cells.get(name), str) and text and is_blank(text):
                    placeholders[name] += 1
                    first.setdefault(name, f"{text!r} on {row.place}")
        return [f"ignored the column {name!r}{self._hint(name)}" for name in self._table.ignored_columns()] + [
            f"read cells of {name} as empty, such as {first[name]}: {count}" for name, count in placeholders.items()
        ]

    def event(self, row: Row) -> BackfillEvent:
        """Return a row's event, or raise ReelpickError. With no time of its own, it is older than any other."""
        try:
            fields = self._cells(row)
            defaults = {"event_id": NO_EVENT_ID, "occurred_at": fields.get("created_at", from_microseconds(0))}
            event = self._model.model_validate(defaults | fields)
        except ValidationError as error:
            raise ReelpickError(name_faults(error.errors())) from error
        except CellError as error:
            raise ReelpickError(str(error)) from error
        check_time(event)
        return event

    def _cells(self, row: Row) -> dict[str, Any]:
        """Return the cells that have a value, each in a form that its field takes."""
        if row.is_total:
            raise CellError("it is a row of totals")
        if row.has_extra_cells:
            raise CellError("there are more fields than the header has")
        cells = {name: value for name, value in row.cells.items() if not is_blank(value)}
        if missing := [name for name in self._required if name not in cells]:
            raise CellError(f"it has no value for {', '.join(missing)}")
        return {name: self._value(row, name) for name in cells}

    def _value(self, row: Row, name: str) -> object:
        value = row.cells[name]
        if name in _TIMES:
            return read_time(name, str(value))
        if isinstance(self._table, ParquetTable):  # Ids and categories often have a type other than text there.
            return str(value) if type(value) in (int, Decimal, UUID) else value
        if name.endswith("_id"):
            check_id(name, value)
        number = self._table.number(row, name) if name in _NUMBERS else None
        return value if number is None else number

    def _hint(self, ignored: str) -> str:
        """Suggest a field that the file lacks and that the column's name is close to."""
        absent = {bare_name(name): name for name in self._optional if name not in self._table.columns}
        close = difflib.get_close_matches(bare_name(ignored), absent, n=1)
        return f": if it is meant to be {absent[close[0]]}, rename it and run this again" if close else ""
