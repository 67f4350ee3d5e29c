import shutil

import numpy as np
import pytest
import torch
import transformers
from footage import CLIPS

import reelpick
from reelpick.media.sampler import sample_frames
from reelpick.media.timeline import read_timeline
from reelpick.models import backbone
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


def test_extraction_leaves_the_callers_threads_alone(detector):
    before = torch.get_num_threads()
    detector.extractor.extract(CLIPS["car"])
    assert torch.get_num_threads() == before
