"""The rows of a CSV file with a header, as spreadsheets and databases save them."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TextIO

from reelpick.pipelines.cells import CellError, Row, is_blank, match_columns, repeated_column
from reelpick.schemas.errors import InputError

_LINES_ABOVE = 30  # The most that a title and notes may take above the header.
_TOTAL_LABEL = re.compile(r"(grand |sub-?)?totals?:?|(sum|average|mean|count):?", re.IGNORECASE)
_PLAIN = re.compile(r"\d+(\.\d\d?)?")  # Nearly every number is so, and needs no further look.
_DECIMAL = re.compile(r"[-+]?\d*(?P<mark>[.,])\d+")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<group>[,.\s])\d{3}((?P=group)\d{3})*(?!(?P=group))(?P<mark>[.,])\d+")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # Its mark may be the decimal one, or may group thousands.


class CsvTable:
    """A CSV file, read afresh by each iteration. A fault of the whole file raises InputError, and one of a row never.

    Rows have the columns in `required` and `optional`, spelt as there. Those in `numbers` share one decimal mark.
    """

    def __init__(
        self, path: Path, required: Sequence[str], optional: Sequence[str] = (), numbers: Collection[str] = ()
    ) -> None:
        self._path, self._required, self._numbers = path, required, numbers
        with self._open() as file:
            self._header_line, self._delimiter, self._header = _find_header(path, file, required)
        self.columns = match_columns(self._header, (*required, *optional))
        if name := repeated_column(self.columns):
            raise InputError(path, f"two columns are named {name}")

    def __iter__(self) -> Iterator[Row]:
        """A row that starts with a word such as `Total` is a total only if no whole row of data follows it."""
        held: list[tuple[Row, bool]] = []
        places, width = [(at, name) for at, name in enumerate(self.columns) if name], len(self.columns)
        for line, cells in self._lines():
            cells += [""] * (width - len(cells))
            row = Row(f"line {line}", {name: cells[at] for at, name in places}, any(cells[width:]))
            is_labelled = _TOTAL_LABEL.fullmatch(next(filter(None, cells))) is not None
            if is_labelled or (held and not self._is_whole(row)):
                held.append((row, is_labelled))
                continue
            if held:
                yield from (earlier for earlier, _ in held)
                held.clear()
            yield row
        yield from (row._replace(is_total=is_labelled) for row, is_labelled in held)

    def _is_whole(self, row: Row) -> bool:
        """Say whether a row is one of data, with something in each required column."""
        return not (row.has_extra_cells or row.is_total or any(map(is_blank, map(row.cells.get, self._required))))

    def ignored_columns(self) -> list[str]:
        """Return the names of the columns that are not read. One with no name is listed only if it holds something."""
        others = {at: self._header[at].strip() for at, name in enumerate(self.columns) if not name}
        nameless = [at for at, name in others.items() if not name]
        for _, cells in self._lines() if nameless else ():
            others |= {at: f"column {at + 1}" for at in nameless if at < len(cells) and cells[at]}
        return list(filter(None, others.values()))

    def number(self, row: Row, column: str) -> float | None:
        """Return a cell's number, or None if it has no digit.

        1,234 and 1.234 are read only where the rest of the file shows which mark is its decimal one.
        """
        text = row.cells.get(column, "")
        if _PLAIN.fullmatch(text):
            return float(text)
        if _EITHER.fullmatch(text) and self._decimal_marks != {text[-4]}:
            whole, fraction = text.replace(text[-4], ""), text.replace(",", ".") + "0"
            cause = f"{column} {text!r} could be read two ways: write it as {whole} or {fraction}"
            raise InputError(self._path, f"{row.place}: {cause}")
        grouped = _GROUPED.fullmatch(text)
        try:
            return float((text.replace(grouped["group"], "") if grouped else text).replace(",", "."))
        except ValueError:
            if is_blank(text) or not any(map(str.isdigit, text)):
                return None
            raise CellError(f"{column} must be a number of seconds such as 2.5, not {text!r}") from None

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The decimal marks of the numbers that have only one reading."""
        places = [at for at, name in enumerate(self.columns) if name in self._numbers]
        texts = {cells[at] for _, cells in self._lines() for at in places if at < len(cells)}
        sure = (_DECIMAL.fullmatch(text) or _GROUPED.fullmatch(text) for text in texts if not _EITHER.fullmatch(text))
        return {match["mark"] for match in sure if match} or ({"."} if self._delimiter == "," else set())

    def _lines(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the cells of each row below the header that has any, with the line on which it ends."""
        with self._open() as file:
            below: Iterable[str] = islice(file, self._header_line, None)
            reader, line = csv.reader(below, delimiter=self._delimiter, skipinitialspace=True, strict=True), 0
            try:
                for cells in reader:
                    line = reader.line_num
                    if any(stripped := list(map(str.strip, cells))):
                        yield self._header_line + line, stripped
            except csv.Error as error:
                raise InputError(self._path, f"line {self._header_line + line + 1}: not valid CSV: {error}") from error

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self._path.open(newline="", encoding="utf-8-sig") as file:
                yield file
        except OSError as error:
            raise InputError(self._path, str(error.strerror).lower()) from error
        except UnicodeDecodeError as error:
            raise InputError(self._path, "not UTF-8 text: save it as CSV UTF-8") from error
        except csv.Error as error:
            raise InputError(self._path, f"not valid CSV: {error}") from error


def _find_header(path: Path, file: TextIO, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the header's line, its delimiter and its names."""
    lacking = list(required)
    for number, line in enumerate(islice(file, _LINES_ABOVE + 1), 1):
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        delimiter = max(",;\t", key=line.count)
        header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if not (missing := [name for name in required if name not in match_columns(header, required)]):
            return number, delimiter, header
        lacking = min(lacking, missing, key=len)
    raise InputError(path, f"it has no header with a column {', '.join(lacking)}")
