"""Read a table of users' GIFs in the layout of PHD-GIFs (García del Molino and Gygli, 2018)."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from reelpick.pipelines.csv_rows import read_rows
from reelpick.schemas.errors import InputError
from reelpick.schemas.examples import Crowd, Cut, DataSet, Example

_COLUMNS = ("youtubeId", "start", "duration", "user_id", "is_last")
_NUMBERS = ("start", "duration", "video_duration")
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


@dataclass
class _User:
    history: list[Cut] = field(default_factory=list)
    answer: list[Cut] = field(default_factory=list)
    target_id: str | None = None


def read_gif_table(path: Path, *, answers: bool = True) -> DataSet:
    """Without `answers`, only the video id is read from an `is_last` row. The crowd never comes from one."""
    users: dict[str, _User] = defaultdict(_User)
    data = DataSet("gifs", [])
    for line, row in read_rows(path, _COLUMNS, ["video_duration"], _NUMBERS):
        try:
            _add(users, data, row, answers)
        except ValueError as error:
            raise InputError(path, f"line {line}: {error}") from error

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


def _add(users: dict[str, _User], data: DataSet, row: dict[str, str], answers: bool) -> None:
    name, video_id, is_last = row["user_id"], row["youtubeId"], _TRUTH.get(row["is_last"].lower())
    if not name or not video_id:
        raise ValueError("user_id and youtubeId cannot be empty")
    if is_last is None:
        raise ValueError(f"is_last must be True or False, not {row['is_last']!r}")
    user = users[name]
    if is_last:
        if user.target_id not in (None, video_id):
            raise ValueError(f"user {name!r} has is_last rows for both {user.target_id!r} and {video_id!r}")
        user.target_id = video_id
        if not answers:
            return
    start_s, length_s, video_s = (_number(row, column) for column in _NUMBERS)
    if not (0 <= start_s < math.inf and 0 < length_s < math.inf):
        data.skipped["rows with no usable start or duration"] += 1
    elif 0 < video_s <= start_s:
        data.skipped["rows that start past the video's end"] += 1
    else:
        cut = Cut(video_id, start_s, start_s + length_s, video_s if 0 < video_s < math.inf else None)
        data.kept["rows with no usable video_duration"] += cut.video_s is None and "video_duration" in row
        data.kept["rows that run past the video's end"] += cut.end_s > (cut.video_s or math.inf) + 0.01
        (user.answer if is_last else user.history).append(cut)


def _number(row: dict[str, str], column: str) -> float:
    try:
        return float(row.get(column) or "nan")
    except ValueError:
        raise ValueError(f"{column} must be a number such as 2.5, not {row[column]!r}") from None
