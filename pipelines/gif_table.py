"""Read a table of users' GIFs in the layout of PHD-GIFs (García del Molino and Gygli, 2018)."""

import csv
import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from reelpick.schemas.errors import InputError

_COLUMNS = ("youtubeId", "start", "duration", "user_id", "is_last")
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Cut:
    video_id: str
    start_s: float
    end_s: float


@dataclass
class UserRows:
    history: list[Cut] = field(default_factory=list)
    target_id: str | None = None  # The video of the user's `is_last` rows.


@dataclass
class GifTable:
    users: dict[str, UserRows] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)  # Rows, by what is wrong with them.


def read_gif_table(path: Path) -> GifTable:
    """Of an `is_last` row only the video id is read: the rest is the answer."""
    table = GifTable()
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = csv.reader(file, skipinitialspace=True, strict=True)
            header = [name.strip() for name in next((row for row in rows if any(row)), [])]
            if missing := [name for name in _COLUMNS if name not in header]:
                raise InputError(path, f"the comma-separated header has no column {', '.join(missing)}")
            places = [header.index(name) for name in _COLUMNS]
            for row in rows:
                if not any(value.strip() for value in row):
                    continue
                if len(row) <= max(places) or any(row[len(header) :]):
                    raise InputError(path, f"line {rows.line_num} has {len(row)} fields, not {len(header)}")
                try:
                    _add(table, *(row[place].strip() for place in places))
                except ValueError as error:
                    raise InputError(path, f"line {rows.line_num}: {error}") from error
    except OSError as error:
        raise InputError(path, str(error.strerror).lower()) from error
    except UnicodeDecodeError as error:
        raise InputError(path, "not UTF-8 text: save it as CSV UTF-8") from error
    except csv.Error as error:
        raise InputError(path, f"not valid CSV: {error}") from error
    return table


def _add(table: GifTable, video_id: str, start: str, duration: str, user_id: str, is_last: str) -> None:
    if not user_id or not video_id:
        raise ValueError("user_id and youtubeId cannot be empty")
    if is_last.lower() not in _TRUTH:
        raise ValueError(f"is_last must be True or False, not {is_last!r}")
    user = table.users.setdefault(user_id, UserRows())
    if _TRUTH[is_last.lower()]:
        if user.target_id not in (None, video_id):
            raise ValueError(f"user {user_id!r} has is_last rows for both {user.target_id!r} and {video_id!r}")
        user.target_id = video_id
        return
    start_s, length_s = _number("start", start), _number("duration", duration)
    if 0 <= start_s < math.inf and 0 < length_s < math.inf:
        user.history.append(Cut(video_id, start_s, start_s + length_s))
    else:
        table.skipped["no usable start or duration"] += 1


def _number(column: str, text: str) -> float:
    try:
        return float(text or "nan")
    except ValueError:
        raise ValueError(f"{column} must be a number such as 2.5, not {text!r}") from None
