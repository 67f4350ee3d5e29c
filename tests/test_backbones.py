import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from footage import CLIPS, encode, number_of, numbered
from running import eventually

import reelpick
from reelpick.media.sampler import sample_frames
from reelpick.media.timeline import read_timeline
from reelpick.models import backbone
from reelpick.models.batcher import Batcher
from reelpick.models.hub import find_backbone
from reelpick.pipelines.extractors import open_extractor
from reelpick.schemas.presets import PRESETS

NAME = PRESETS["default"].backbone
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize(
    ("device", "bf16", "least"),
    [("cpu", False, 0.99999), ("cpu", True, 0.998), pytest.param("cuda", False, 0.995, marks=NEEDS_GPU)],
)
def test_dinov2_agrees_with_transformers(monkeypatch, device, bf16, least):
    if bf16 and not backbone.has_bf16(torch.device("cpu")):
        pytest.skip("this CPU has no bf16")
    monkeypatch.setattr(backbone, "has_bf16", lambda _: bf16)
    samples = sample_frames(read_timeline(CLIPS["street"]), 2, 168, 1)
    pictures = torch.from_numpy(np.stack([sample.picture for sample in samples]))
    pixels = (pictures / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    with torch.inference_mode():
        theirs = transformers.AutoModel.from_pretrained(find_backbone(NAME))(pixels.permute(0, 3, 1, 2)).pooler_output
    ours = open_extractor(PRESETS["default"], device).backbone(pictures)
    assert torch.cosine_similarity(ours, theirs).min() > least


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "microsoft/resnet-50"])
def test_other_backbones_follow_a_history(detector, mixed, name):
    other = reelpick.Detector("fast", backbone=name)
    result = other.detect(mixed, CLIPS["cartoon"])
    assert 3.1 < result.highlights[0].start_s < 3.5
    assert result.model != detector.scorer.version


def test_a_folder_gives_the_same_version_as_its_name(detector, tmp_path):
    shutil.copytree(find_backbone(NAME), tmp_path / "copy")
    assert reelpick.Detector(backbone=str(tmp_path / "copy")).extractor.spec == detector.extractor.spec
    assert reelpick.Detector("fast").extractor.spec != detector.extractor.spec
    (tmp_path / "copy" / "model.safetensors").write_bytes(b"broken")
    with pytest.raises(reelpick.ReelpickError, match="cannot run this backbone"):
        reelpick.Detector(backbone=str(tmp_path / "copy"))


def test_a_missing_backbone_says_what_to_do(tmp_path):
    with pytest.raises(reelpick.ReelpickError, match="pass a folder"):
        reelpick.Detector(backbone=str(tmp_path / "not" / "there"))
    with pytest.raises(reelpick.ReelpickError, match=r"needs config\.json"):
        reelpick.Detector(backbone=str(tmp_path))


@pytest.mark.parametrize(
    ("gpus", "processes", "taken", "share"),
    [(1, 1, 0, 1), (2, 3, 0, 0.5), (1, 3, 0.25, 0.25), (2, 1, 0.5, 1), (1, 1, 1, 0)],
)
def test_extractors_share_the_gpus_that_others_leave(monkeypatch, gpus, processes, taken, share):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert backbone.gpu_share(processes, taken) == share


def test_a_batcher_joins_those_who_wait_and_gives_each_its_own_part():
    sizes, arrived = [], threading.Barrier(5)

    def slow(batch):
        sizes.append(len(batch))
        if len(sizes) == 1:
            eventually(lambda: len(batcher._waiting) == 4)
        return 2 * batch

    def ask(number):
        arrived.wait()
        if number:
            eventually(lambda: sizes)
        return batcher(torch.full((2,), number)).tolist()

    batcher = Batcher(slow, 6)
    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(ask, range(5))) == [[2 * number] * 2 for number in range(5)]
    assert sizes == [2, 6, 2]
    with pytest.raises(TypeError):
        Batcher(torch.Tensor.view, 6)(torch.zeros(1))


def test_without_nvdec_the_cpu_decodes(tmp_path):
    path = encode(tmp_path / "a.mp4", numbered(25, 1280, 720), options={"preset": "ultrafast"})
    samples = list(sample_frames(read_timeline(path), 0.5, 80, 2, gpu=99))
    assert [number_of(sample.picture) for sample in samples] == [round(25 * sample.time_s) for sample in samples] != []


def test_the_gpu_command_runs_its_checks_on_a_cpu_too():
    script = Path(__file__).parents[1] / "benchmarks" / "gpu.py"
    done = subprocess.run([sys.executable, script, "--device=cpu", "--small"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("| agrees |"), "DIFFERS" in done.stdout) == (0, 8, False), done.stderr


def test_extraction_leaves_the_callers_threads_alone():
    before = torch.get_num_threads()
    list(reelpick.Detector("fast", cache=False).detect_many([CLIPS["car"]] * 2))
    with ThreadPoolExecutor(1) as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == before
