"""The processes that a command runs in."""

import gc
import io
import sys
from functools import partial
from typing import TYPE_CHECKING

from reelpick.commands.common import complain

if TYPE_CHECKING:
    from reelpick.pipelines.supervisor import Supervisor, Work

_BY_SIGNAL = 128  # A shell adds this to the number of the signal that ended a command.


def set_up_process() -> None:
    gc.set_threshold(200_000)  # Collecting garbage among torch's imports would take a second of each run.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a file name that the terminal cannot show.


def run_supervised(work: "Work", *, stopping_is_success: bool = False) -> int:
    """Do work that uses Ray in a child process, and return the command's exit status."""
    from reelpick.pipelines.supervisor import RayFaultError, StoppedError, supervise

    try:
        return supervise(partial(_in_child, work), complain)
    except StoppedError as stop:
        return 0 if stopping_is_success else _BY_SIGNAL + stop.number
    except RayFaultError as error:
        complain(error)
        return 1


def _in_child(work: "Work", supervisor: "Supervisor") -> int:
    set_up_process()
    return work(supervisor)
