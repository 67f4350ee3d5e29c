"""What the parts of `everything.py` share: the sizes, a running service, and the table."""

import argparse
import subprocess
import sys
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from stock import multiply_videos, stock_videos

from reelpick.schemas.settings import Settings
from reelpick.services.kafka.broker import Broker

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from running import Running
from servers import Kafka

SIZES = ("small", "usual", "tenfold")
STOCKED, CATALOGUE, VIDEO_S = 500, 10_000, 180


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path, stack: ExitStack) -> None:
        self.options, self.folder, self.stack = options, folder, stack
        self._rows: dict[tuple[str, str, str], dict[str, tuple[float, float]]] = {}

    def sizes(self, *values: object) -> list[tuple[str, object]]:
        """Those that were asked for, each with its value."""
        return [(size, value) for size, value in zip(SIZES, values, strict=True) if size in self.options.sizes]

    def add(self, feature: str, interface: str, other: str, size: str, theirs_s: float, ours_s: float) -> None:
        self._rows.setdefault((feature, interface, other), {})[size] = theirs_s, ours_s
        print(f"{feature}, {interface}, {size}: {_cell(theirs_s, ours_s)}", file=sys.stderr, flush=True)

    def table(self) -> str:
        lines = ["| Feature | Interface | Beside | " + " | ".join(self.options.sizes).title() + " |"]
        lines.append("|---|---|---|" + "--:|" * len(self.options.sizes))
        for names, cells in self._rows.items():
            figures = (_cell(*cells[size]) if size in cells else "" for size in self.options.sizes)
            lines.append(f"| {' | '.join([*names, *figures])} |")
        return "\n".join(lines)

    @cached_property
    def settings(self) -> Settings:
        kafka = self.stack.enter_context(Kafka())
        return Settings(data=str(self.folder / "data"), kafka=kafka.address, kafka_partitions=2)

    @cached_property
    def broker(self) -> Broker:
        return Broker(self.settings)

    @cached_property
    def service(self) -> Running:
        """On SQLite, with a catalogue of videos whose features are random."""
        multiply_videos(stock_videos(self.settings, STOCKED, VIDEO_S), STOCKED, CATALOGUE)
        options = [f"--kafka={self.settings.kafka}", "--kafka-partitions=2", f"--allow={self.folder}"]
        return self.stack.enter_context(Running(self.folder / "data", *options))


def python(*arguments: object) -> str:
    """A whole process, which can import the benchmarks' modules."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parent).stdout


def reelpick_command(*arguments: object) -> str:
    return python("-m", "reelpick.cli", *arguments)


def _cell(theirs_s: float, ours_s: float) -> str:
    time = f"{ours_s:.3g} s" if ours_s >= 1 else f"{ours_s * 1e3:.3g} ms"
    return f"{time}, {theirs_s / ours_s:.2f}\N{MULTIPLICATION SIGN}"
