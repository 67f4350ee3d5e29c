"""The supervisor, with real processes and signals. The work that it runs here stands in for Ray."""

import os
import signal
from functools import partial
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import is_alive
from scripted_work import follow

from reelpick.pipelines import supervisor as module
from reelpick.pipelines.supervisor import ATTEMPTS, RayFaultError, StoppedError, summary_of, supervise
from reelpick.schemas.errors import InputError


@pytest.fixture(autouse=True)
def children_find_the_work(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


@pytest.fixture
def run(tmp_path):
    def attempts(*lines):
        (script := tmp_path / "script").write_text("".join(f"{line} \n" for line in lines))
        return supervise(partial(follow, script), attempts.said.append)

    attempts.said = []
    return attempts


def test_a_fault_or_a_crash_is_one_line_and_a_new_start(run):
    assert run("fault", "crash", "") == 7
    assert run.said == ["it broke: starting again", "the process that drives Ray has died (Killed): starting again"]


def test_it_gives_up_after_faults_in_a_row(run):
    with pytest.raises(RayFaultError, match="it broke: giving up"):
        run(*["fault"] * ATTEMPTS, "")


def test_faults_after_a_good_start_do_not_add_up(run):
    assert run(*["ready fault"] * ATTEMPTS, "") == 8


def test_bad_input_is_raised_and_not_tried_again(run):
    with pytest.raises(InputError, match=r"a\.mp4: it is empty"):
        run("refuse", "")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_lets_the_work_drain(run, tmp_path, name):
    with pytest.raises(StoppedError) as stop:
        run(f"drains {name}")
    assert (stop.value.number, (tmp_path / "drained").exists(), run.said) == (signal.Signals[name], True, [])


def test_a_drain_that_hangs_is_cut_short(run, monkeypatch):
    monkeypatch.setattr(module, "STOP_S", 0.2)
    with pytest.raises(StoppedError):
        run("hangs SIGTERM")
    assert run.said == ["stopped without draining: it took over 0.2 s"]


def test_no_orphan_is_left(run, tmp_path):
    run("orphan")
    pid = int((tmp_path / "script.pid").read_text())
    assert not (psutil.pid_exists(pid) and is_alive(psutil.Process(pid)))


def test_a_quoted_traceback_is_summed_up_by_its_cause():
    text = 'It failed:\nray::Actor (pid=1)\n  File "a.py", line 1, in f\n    f()\n    ^^^\nKeyError: 3\nSee the logs.'
    assert summary_of(RuntimeError(text)) == "KeyError: 3"


@given(st.text())
def test_a_summary_is_one_line(text):
    assert len(summary_of(RuntimeError(text)).splitlines()) <= 1
