"""Every feature through every interface, beside a peer that does the same job or a floor that does the least possible.

It starts Ray and Kafka on loopback, and prints one table. Gain is the other's time over reelpick's.
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

import speed_data
import speed_service
import speed_video
from inputs import add_input_arguments
from speed_table import SIZES, Bench

PARTS = {"video": speed_video, "service": speed_service, "data": speed_data}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_input_arguments(parser)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    with ExitStack() as stack:
        bench = Bench(options, Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        for part in options.parts:
            PARTS[part].measure(bench)
    print(bench.table())


if __name__ == "__main__":
    main()
