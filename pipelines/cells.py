"""What the names and cells of a table mean, in CSV and Parquet alike."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from reelpick.schemas.events import from_microseconds

# What people, databases and data frames write where there is no value. Case matters, so that `Nan` can be an id.
_PLACEHOLDERS = frozenset({
    "", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "?", "n/a", "N/A", "N/a", "n.a.", "N.A.", "NA", "<NA>", "NaN",
    "nan", "NaT", "NULL", "null", "(null)", "\\N", "None", "undefined", "(blank)",
})  # fmt: skip
# A failed formula, in any language: #DIV/0!, #NAME?, #WERT!, #N/A, Err:502, or the #### of a narrow column.
_SPREADSHEET_ERROR = re.compile(r"#([¡¿]?[^\W\da-z_][^\sa-z]*[!?]|N/[ABD]|NV|GETTING_DATA|#+)|Err:\d{3}")
_ID_SAVED_AS_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d|\d+[.,]0|\d{1,3}(,\d{3})+")
# A count since 1970 shows its unit by its digits: seconds, milliseconds or microseconds. Other lengths are more
# likely a date with no dashes, such as 20270131, or a spreadsheet's count of days.
_MICROSECONDS_BY_DIGITS = {9: 10**6, 10: 10**6, 13: 10**3, 16: 1}


class Row(NamedTuple):
    """One row of a table."""

    place: str  # Such as `line 7`, for messages.
    cells: dict[str, Any]  # By the names of the columns that were asked for.
    has_extra_cells: bool = False  # It is longer than the header, so no cell is surely in its column.
    is_total: bool = False


class CellError(ValueError):
    """A cell holds something, but not in a form that can be read."""


def is_blank(value: object) -> bool:
    """Say whether a cell is empty, or holds a placeholder or a spreadsheet's error in place of a value."""
    if isinstance(value, str):
        return value in _PLACEHOLDERS or (value[0] in "#E" and _SPREADSHEET_ERROR.fullmatch(value) is not None)
    return value is None or value != value  # Only NaN differs from itself.


def check_id(column: str, text: str) -> None:
    """Refuse an id that a spreadsheet has rewritten as a number."""
    if _ID_SAVED_AS_NUMBER.fullmatch(text):
        raise CellError(f"{column} {text!r} was changed on saving: save that column as text")


def read_time(column: str, text: str) -> datetime:
    """Return a time that is written year first with dashes, or as a count since 1970."""
    if re.match(r"\d{4}-", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    elif (count := re.fullmatch(r"(\d+)(\.\d+)?", text)) and len(count[1]) in _MICROSECONDS_BY_DIGITS:
        return from_microseconds(round(Decimal(text) * _MICROSECONDS_BY_DIGITS[len(count[1])]))
    raise CellError(f"{column} {text!r} cannot be read as a time: write it as 2027-01-31T12:00Z")


def match_columns(header: Sequence[str], wanted: Collection[str]) -> list[str | None]:
    """Return the wanted name of each column in a header, or None. `User ID` is `user_id`."""
    spelling = {bare_name(name): name for name in wanted}
    return [spelling.get(bare_name(name)) for name in header]


def repeated_column(columns: Sequence[str | None]) -> str | None:
    """Return a wanted name that two columns have, if there is one."""
    return next((name for name in columns if name and columns.count(name) > 1), None)


def bare_name(name: str) -> str:
    """Return a column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())
