"""What happens when a GPU fails. There is none here, so CUDA's errors and FAISS's GPU calls are simulated."""

import asyncio
import importlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import faiss
import numpy as np
import pytest
import torch
from footage import encode, numbered
from running import eventually

from reelpick.models import device
from reelpick.models.backbone import Backbone
from reelpick.schemas.errors import BackboneError, DeviceLostError
from reelpick.services.background import Background
from reelpick.services.deployments import replica
from reelpick.services.deployments.extractor import Extractor
from reelpick.storage import vector_index

ILLEGAL_ACCESS = torch.AcceleratorError("CUDA error: an illegal memory access was encountered\nFor debugging...")
OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old (found version 12080).")
NO_MEMORY = [torch.OutOfMemoryError("Tried to allocate 2 GiB"), torch.AcceleratorError("CUDA error: out of memory")]


def raising(error):
    def call(*_arguments, **_options):
        raise error

    return call


@pytest.fixture
def break_gpu(monkeypatch):
    """Makes the probe's call into CUDA raise an error, or succeed if that is None."""
    one = torch.ones(1)
    return lambda error: monkeypatch.setattr(torch, "ones", raising(error) if error else lambda *_, **__: one)


@pytest.mark.parametrize(
    ("error", "probed", "expected"),
    [
        (ILLEGAL_ACCESS, ILLEGAL_ACCESS, DeviceLostError),
        (RuntimeError("CUBLAS_STATUS_EXECUTION_FAILED"), ILLEGAL_ACCESS, DeviceLostError),
        (RuntimeError("shapes cannot be multiplied"), None, BackboneError),
        *((error, error, BackboneError) for error in NO_MEMORY),
    ],
)
def test_the_backbone_tells_a_lost_gpu_from_a_fault_that_may_pass(break_gpu, monkeypatch, error, probed, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda _emulated: True)
    break_gpu(probed)
    with pytest.raises(BackboneError) as raised:
        Backbone("ours", raising(error), (8, 8), torch.device("cuda"), 4).load()
    assert type(raised.value) is expected


def test_a_replica_does_not_start_on_a_gpu_that_it_cannot_use(break_gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(device, "_SIGNS_OF_A_GPU", [tmp_path])
    break_gpu(OLD_DRIVER)
    with pytest.raises(DeviceLostError, match=r"too old.*driver 580"):
        replica._device_of_share()


@pytest.fixture
def extractor():
    """Without Serve around it, or anything to ingest."""
    made = Extractor.__new__(Extractor)
    made.background, made.device = Background(), "cuda"
    yield made
    made.background.drain(10)


def ingest(extractor, process_next):
    """Return once its loop has ended."""
    extractor._ingester, ended = (
        SimpleNamespace(process_next=process_next, abandon=threading.Event()),
        threading.Event(),
    )
    extractor.background.keep_doing("ingest", extractor._ingest_next, then=ended.set)
    assert ended.wait(60)


@pytest.mark.parametrize("where", ["the backbone", "another torch call"])
def test_no_video_is_claimed_after_the_one_that_lost_the_gpu(extractor, break_gpu, where):
    claims = []

    def process_next():
        claims.append(1)
        if len(claims) == 3:
            break_gpu(ILLEGAL_ACCESS)
            if where == "the backbone":
                raise DeviceLostError("the GPU cannot be used")
        return True

    break_gpu(None)
    ingest(extractor, process_next)
    assert len(claims) == 3


def test_the_health_check_finds_a_lost_gpu_by_itself(extractor, break_gpu):
    for harmless in (None, *NO_MEMORY):
        break_gpu(harmless)
        asyncio.run(extractor.check_health())
    break_gpu(ILLEGAL_ACCESS)
    with pytest.raises(RuntimeError, match="illegal memory access"):
        asyncio.run(extractor.check_health())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_the_health_check_finds_a_loop_that_has_ended(extractor):
    extractor.device = "cpu"
    extractor.background.keep_doing("doomed", raising(SystemExit()))
    eventually(lambda: "doomed" not in {thread.name for thread in threading.enumerate()})
    with pytest.raises(RuntimeError, match="has ended: doomed"):
        asyncio.run(extractor.check_health())


def test_indexes_share_the_gpus_resources_and_take_turns_with_them(monkeypatch):
    made, overlaps, in_use = [], [], threading.Lock()

    def use():
        if in_use.acquire(blocking=False):
            time.sleep(0.002)
            in_use.release()
        else:
            overlaps.append(1)

    class Copy:
        def __init__(self, _resources, _gpu, index):
            use()
            self._index, self.ntotal = faiss.clone_index(index), index.ntotal

        def search(self, *arguments):
            use()
            return self._index.search(*arguments)

        def __del__(self):
            use()

    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "StandardGpuResources", lambda: made.append(1) or object(), raising=False)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", Copy, raising=False)
    monkeypatch.setattr(vector_index._GpuIndex, "_resources", None)

    def nearest(number):
        index, vectors = vector_index.VectorIndex(8, 1, copier=vector_index.gpu_copier()), np.eye(8, dtype=np.float32)
        index.change([], range(8), vectors)
        index.maintain()
        return index.search(vectors[[number % 8]], 1)[1].item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(nearest, range(24))) == [*range(8)] * 3
    assert (made, overlaps) == ([1], [])


def test_the_gpu_command_fails_without_nvdec(monkeypatch, tmp_path, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    monkeypatch.setattr("reelpick.media.isolation._idle", [])  # A decoder from before would not find that folder.
    script, video = importlib.import_module("gpu"), encode(tmp_path / "a.mp4", numbered(10, 320, 180))
    script.check_nvdec(SimpleNamespace(nvdec=99), video)
    assert (script.verdicts, "MISSING" in capsys.readouterr().out) == ([False], True)
