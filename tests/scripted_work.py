"""Work for the supervisor's tests. Each attempt imports this module, so it is kept light."""

import os
import signal
import subprocess
import threading

from reelpick.pipelines.supervisor import RayFaultError
from reelpick.schemas.errors import InputError


def follow(script, supervisor):
    """Each attempt does what the next line of the file says."""
    line, *later = script.read_text().splitlines()
    script.write_text("\n".join(later))
    for step in line.split():
        if step == "ready":
            supervisor.report_ready()
        elif step == "fault":
            raise RayFaultError("it broke")
        elif step == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        elif step == "refuse":
            raise InputError("a.mp4", "it is empty")
        elif step == "orphan":  # In a process group of its own and deaf to SIGTERM, as a worker of Ray's can be.
            command = f"trap '' TERM; sleep 600 & echo $! >{script}.pid"
            subprocess.run(["sh", "-c", command], process_group=0, check=True)
        elif step == "drains":
            supervisor.on_stop(script.with_name("drained").touch)
        elif step == "hangs":
            supervisor.on_stop(threading.Event().wait)
        else:
            os.kill(os.getppid(), signal.Signals[step])
            signal.pause()
    return 7 + supervisor.was_ready
