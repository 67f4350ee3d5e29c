"""Peak memory of the main process of `reelpick detect`, on ten minutes of video and on two hours."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from inputs import Case, add_input_arguments, make_input


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_arguments(parser)
    options = parser.parse_args()
    peaks = []
    for minutes in (10, 120):
        video = make_input(Case("360p", "H.264", "short"), options.footage, options.inputs, minutes * 60)
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "reelpick.cli", "detect", video, "--cache", folder, "--out", folder]
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit("detect failed")
        peaks.append(usage.ru_maxrss / 1024)
        print(f"{minutes} minutes: {peaks[-1]:.0f} MiB, {time.perf_counter() - start:.0f} s", flush=True)
    print(f"Ratio {peaks[1] / peaks[0]:.2f}")


if __name__ == "__main__":
    main()
