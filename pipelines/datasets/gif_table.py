"""Read a table of users' GIFs in the layout of PHD-GIFs (García del Molino and Gygli, 2018)."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from reelpick.pipelines.cells import CellError, Row, check_id, is_blank
from reelpick.pipelines.csv_rows import CsvTable
from reelpick.schemas.errors import InputError
from reelpick.schemas.examples import Crowd, Cut, DataSet, Example

_COLUMNS = ("youtubeId", "start", "duration", "user_id", "is_last")
_NUMBERS = ("start", "duration", "video_duration")
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False)

# What the rows that are skipped are counted as.
_NO_IDS = "rows with no usable user_id or youtubeId"
_NO_FLAG = "rows with no usable is_last"
_NO_SPAN = "rows with no usable start or duration"
_TOO_LONG = "rows with more fields than the header"
_TOTALS = "rows of totals"


@dataclass
class _User:
    history: list[Cut] = field(default_factory=list)
    answer: list[Cut] = field(default_factory=list)
    target_id: str | None = None


def read_gif_table(path: Path, *, answers: bool = True) -> DataSet:
    """Without `answers`, only the video id is read from an `is_last` row. The crowd never comes from one."""
    data = DataSet("gifs", [])
    users = _Reader(path, data, answers).read_users()

    cuts: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for name, user in users.items():
        for cut in user.history:
            cuts[cut.video_id][name].append((cut.start_s, cut.end_s))
    everyone = {video_id: Crowd(list(spans.values())) for video_id, spans in cuts.items()}

    for name, user in users.items():
        if user.target_id is None or (answers and not user.answer):
            data.skipped["users with no usable is_last row"] += 1
            continue
        crowd = everyone.get(user.target_id, Crowd())
        if name in cuts[user.target_id]:
            crowd = Crowd([spans for other, spans in cuts[user.target_id].items() if other != name])
        answer = [(cut.start_s, cut.end_s) for cut in user.answer]
        video_s = next((cut.video_s for cut in user.answer if cut.video_s), None)
        data.examples.append(Example(name, user.target_id, answer, video_s, user.history, crowd))
    return data


class _Reader:
    """Gathers rows by user, and counts in `data` those that it skips.

    A stray cell costs only its row. But where most of a column cannot be read, what is left would misrepresent the
    file, so the file is refused. Blank ids and numbers do not count towards that, since they have only one meaning.
    """

    def __init__(self, path: Path, data: DataSet, answers: bool) -> None:
        self._path, self._data, self._answers = path, data, answers
        self._table = CsvTable(path, _COLUMNS, ["video_duration"], _NUMBERS)
        self._users: dict[str, _User] = defaultdict(_User)
        self._lead = Counter[str]()  # By column, how many more of its cells could be read than could not.
        self._first_faults: dict[str, str] = {}  # By column.
        self._first_gap: str | None = None  # The first row that lacks a value.

    def read_users(self) -> dict[str, _User]:
        """Return each user's GIFs, by the user's id."""
        for row in self._table:
            if reason := self._add(row):
                self._data.skipped[reason] += 1
        for column, fault in self._first_faults.items():
            if self._lead[column] < 0:
                raise InputError(self._path, fault)
        if self._first_gap and not any(user.history or user.target_id for user in self._users.values()):
            raise InputError(self._path, f"no row can be used. {self._first_gap}")
        return self._users

    def _add(self, row: Row) -> str | None:
        """Add a row to its user, or else return why it is skipped."""
        if row.is_total:
            return _TOTALS
        if row.has_extra_cells:
            self._note_fault(row, _TOO_LONG, "there are more fields than the header has")
            return _TOO_LONG
        self._lead[_TOO_LONG] += 1
        name, video_id = self._id(row, "user_id"), self._id(row, "youtubeId")
        if name is None or video_id is None:
            return _NO_IDS
        # A blank counts against this column, since a file may leave it blank to mean False.
        if (is_last := _TRUTH.get((flag := row.cells["is_last"]).lower())) is None:
            self._note_fault(row, "is_last", f"is_last must be True or False, not {flag!r}")
            return _NO_FLAG
        self._lead["is_last"] += 1
        user = self._users[name]
        if not is_last:
            return self._add_cut(row, video_id, user.history)
        if user.target_id not in (None, video_id):
            cause = f"user {name!r} has is_last rows for both {user.target_id!r} and {video_id!r}"
            raise InputError(self._path, f"{row.place}: {cause}")
        user.target_id = video_id
        return self._add_cut(row, video_id, user.answer) if self._answers else None

    def _add_cut(self, row: Row, video_id: str, cuts: list[Cut]) -> str | None:
        """Add a row's GIF to `cuts`, or else return why it is skipped."""
        start_s, length_s, video_s = (self._number(row, column) for column in _NUMBERS)
        if not (0 <= start_s < math.inf and 0 < length_s < math.inf):
            return _NO_SPAN
        if 0 < video_s <= start_s:
            return "rows that start past the video's end"
        cut, kept = (
            Cut(video_id, start_s, start_s + length_s, video_s if 0 < video_s < math.inf else None),
            self._data.kept,
        )
        kept["rows with no usable video_duration"] += cut.video_s is None and "video_duration" in row.cells
        kept["rows that run past the video's end"] += cut.end_s > (cut.video_s or math.inf) + 0.01
        cuts.append(cut)
        return None

    def _id(self, row: Row, column: str) -> str | None:
        if is_blank(text := row.cells[column]):
            self._note_gap(row, column)
            return None
        try:
            check_id(column, text)
        except CellError as error:
            self._note_fault(row, column, str(error))
            return None
        self._lead[column] += 1
        return str(text)

    def _number(self, row: Row, column: str) -> float:
        """Return NaN for a cell that has no number."""
        try:
            number = self._table.number(row, column)
        except CellError as error:
            self._note_fault(row, column, str(error))
            return math.nan
        if number is None:
            self._note_gap(row, column)
            return math.nan
        self._lead[column] += 1
        return number

    def _note_fault(self, row: Row, column: str, cause: str) -> None:
        self._lead[column] -= 1
        self._first_faults.setdefault(column, f"{row.place}: {cause}")

    def _note_gap(self, row: Row, column: str) -> None:
        if column in _COLUMNS and self._first_gap is None:
            self._first_gap = f"The first gap is on {row.place}: {column} is {row.cells[column]!r}"
