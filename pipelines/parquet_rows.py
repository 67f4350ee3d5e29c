"""The rows of a Parquet file, with the interface of `CsvTable`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from reelpick.pipelines.cells import Row, match_columns, repeated_column
from reelpick.schemas.errors import InputError

_ROWS_IN_MEMORY = 1000


class ParquetTable:
    """A Parquet file, read afresh by each iteration. Rows have the columns in `required` and `optional`, spelt so."""

    def __init__(self, path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> None:
        self._path = path
        with self._open() as file:
            self._header: list[str] = file.schema_arrow.names
        self.columns = match_columns(self._header, (*required, *optional))
        if missing := [name for name in required if name not in self.columns]:
            raise InputError(path, f"it has no column {', '.join(missing)}")
        if name := repeated_column(self.columns):
            raise InputError(path, f"two columns are named {name}")

    def __iter__(self) -> Iterator[Row]:
        stored_names = {name: stored for stored, name in zip(self._header, self.columns, strict=True) if name}
        with self._open() as file:
            batches = file.iter_batches(_ROWS_IN_MEMORY, columns=list(stored_names.values()))
            columns = ([_to_python(batch[stored]) for stored in stored_names.values()] for batch in batches)
            for number, cells in enumerate((row for each in columns for row in zip(*each, strict=True)), 1):
                yield Row(f"row {number}", dict(zip(stored_names, cells, strict=True)))

    def ignored_columns(self) -> list[str]:
        """Return the names of the columns that are not read."""
        return [stored for stored, name in zip(self._header, self.columns, strict=True) if not name]

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self._path) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise InputError(self._path, "not a whole Parquet file") from error


def _to_python(column: pa.Array) -> list[object]:
    """Times become text, since Python's own cannot hold nanoseconds or every year, and one would stop the file."""
    if pa.types.is_timestamp(column.type):  # Those with a zone are stored in UTC, which is what none means too.
        column = column.cast(pa.timestamp(column.type.unit)).cast(pa.string())
    elif pa.types.is_date(column.type):
        column = column.cast(pa.string())
    return list(column.to_pylist())
