"""The rows of a CSV file with a header, as spreadsheets and databases save them."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from reelpick.schemas.errors import InputError

_LINES_ABOVE = 30  # The most that a title and notes may take above the header.
_MANGLED_ID = re.compile(r"\d([.,]\d+)?E\+\d\d|\d+[.,]0|#(NAME\?|REF!|VALUE!|N/A|ERROR!)")
_DECIMAL = re.compile(r"([.,])\d+$")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<group>[,.\s])\d{3}((?P=group)\d{3})*(?!(?P=group))[.,]\d+")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # Its mark may be the decimal one, or may group thousands.


def read_rows(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), numbers: Collection[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each with its line number. The columns named are spelt as here, and those in `numbers` have decimal points."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            above, delimiter, header = _find_header(path, file, required, optional)
            rows, least = _split(file, delimiter), max(map(header.index, required)) + 1
            ids = [name for name in header if name.lower().endswith("id")]

            def every_number() -> Iterator[str]:
                with path.open(newline="", encoding="utf-8-sig") as again:
                    for row in _split(islice(again, above, None), delimiter):
                        yield from (text.strip() for name, text in zip(header, row, strict=False) if name in numbers)

            reading = _Numbers(delimiter, every_number())
            for row in (row for row in rows if "".join(row).strip()):
                values = dict(zip(header, map(str.strip, row), strict=False))
                try:
                    if len(row) < least or "".join(row[len(header) :]).strip():
                        raise ValueError(f"there are {len(row)} fields, not {len(header)}")
                    for name in (name for name in ids if _MANGLED_ID.fullmatch(values.get(name, ""))):
                        raise ValueError(f"{name} {values[name]!r} was changed on saving: save that column as text")
                    values |= {name: reading.plain(name, values[name]) for name in numbers if name in values}
                except ValueError as error:
                    raise InputError(path, f"line {above + rows.line_num}: {error}") from error
                yield above + rows.line_num, values
    except OSError as error:
        raise InputError(path, str(error.strerror).lower()) from error
    except UnicodeDecodeError as error:
        raise InputError(path, "not UTF-8 text: save it as CSV UTF-8") from error
    except csv.Error as error:
        raise InputError(path, f"not valid CSV: {error}") from error


def _split(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _find_header(
    path: Path, file: TextIO, required: Sequence[str], optional: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Its line, its delimiter and its names. `User ID` is `user_id`."""
    spelling, lacking = {_bare(name): name for name in (*required, *optional)}, list(required)
    for number, line in enumerate(islice(file, _LINES_ABOVE + 1), 1):
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        delimiter = max(",;\t", key=line.count)
        header = [spelling.get(_bare(name), "") for name in next(csv.reader([line], delimiter=delimiter), [])]
        if not (missing := [name for name in required if name not in header]):
            for name in (name for name in spelling.values() if header.count(name) > 1):
                raise InputError(path, f"two columns are named {name}")
            return number, delimiter, header
        lacking = min(lacking, missing, key=len)
    raise InputError(path, f"it has no header with a column {', '.join(lacking)}")


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


class _Numbers:
    """1,234 and 1.234 are read only where the rest of the file shows which mark is its decimal one."""

    def __init__(self, delimiter: str, everything: Iterable[str]) -> None:
        self._delimiter, self._everything = delimiter, everything

    def plain(self, name: str, text: str) -> str:
        if _EITHER.fullmatch(text) and self._decimal_marks != {text[-4]}:
            whole, fraction = text.replace(text[-4], ""), text.replace(",", ".") + "0"
            raise ValueError(f"{name} {text!r} could be read two ways: write it as {whole} or {fraction}")
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped["group"], "")
        return text.replace(",", ".")

    @cached_property
    def _decimal_marks(self) -> set[str]:
        sure = (_DECIMAL.search(text) for text in self._everything if not _EITHER.fullmatch(text))
        return {match[1] for match in sure if match} or ({"."} if self._delimiter == "," else set())
