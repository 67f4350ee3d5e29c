"""Loaders of labelled data."""

import zlib
from dataclasses import replace
from pathlib import Path

from reelpick.pipelines.datasets.gif_table import read_gif_table
from reelpick.pipelines.datasets.published import read_summe, read_tvsum, read_youtube_highlights
from reelpick.schemas.errors import InputError
from reelpick.schemas.examples import DataSet


def read_labels(path: Path, split: str = "test") -> DataSet:
    """A CSV of GIFs, TVSum's .mat file, SumMe's folder of them, or a folder of YouTube Highlights."""
    if not path.is_dir():
        return read_tvsum(path) if path.suffix.lower() == ".mat" else read_gif_table(path)
    if any(path.glob("*.mat")):
        return read_summe(path)
    if any(path.glob("**/vlist.json")):
        return read_youtube_highlights(path, split)
    raise InputError(path, "the folder has neither SumMe's .mat files nor YouTube Highlights' vlist.json")


def held_out(users: set[str]) -> list[str]:
    """A tenth of them. The same users always split the same way."""
    return sorted(users, key=lambda name: (zlib.crc32(name.encode()), name))[: max(1, round(len(users) / 10))]


def split_by_user(data: DataSet) -> tuple[DataSet, DataSet]:
    """Training and validation, with no user in both."""
    held = set(held_out({example.user_id for example in data.examples}))
    kept = [example for example in data.examples if example.user_id not in held]
    return replace(data, examples=kept), DataSet(data.kind, [e for e in data.examples if e.user_id in held])
