import numpy as np
import pytest
import torch
from footage import encode, number_of, numbered
from safetensors.torch import save_file

import reelpick
from reelpick.media.timeline import read_timeline

CHANNELS = {"conv1": 4, "conv2": 4, "conv3a": 4, "conv3b": 4, "conv4a": 4, "conv4b": 4, "conv5a": 4, "conv5b": 512}


@pytest.fixture(scope="module")
def c3d_weights(tmp_path_factory):
    """C3D's layers and names, thin and random: no real weights can be shipped."""
    torch.manual_seed(0)
    shapes = {
        name: (out, before, 3, 3, 3)
        for (name, out), before in zip(CHANNELS.items(), [3, *CHANNELS.values()], strict=False)
    }
    shapes |= {"fc6": (16, 8192), "fc7": (4096, 16)}
    tensors = {f"{name}.weight": torch.randn(shape) / 8 for name, shape in shapes.items()}
    path = tmp_path_factory.mktemp("c3d") / "c3d.safetensors"
    save_file(tensors | {f"{name}.bias": torch.ones(shape[0]) for name, shape in shapes.items()}, path)
    return path


@pytest.mark.parametrize(("layer", "width"), [("conv5", 8192), ("fc7", 4096)])
def test_c3d_gives_the_papers_widths(c3d_weights, mixed, layer, width):
    detector = reelpick.Detector(backbone=f"c3d-{layer}:{c3d_weights}")
    embeddings = detector.features(mixed).embeddings
    assert embeddings.shape == (20, width)
    assert len(np.unique(embeddings, axis=0)) > 15
    assert detector.detect(mixed, mixed).warning is None


def test_c3d_sees_the_frames_of_its_own_step(c3d_weights, tmp_path):
    extractor = reelpick.Detector(backbone=f"c3d-conv5:{c3d_weights}").extractor
    bordered = (np.pad(picture, ((0, 0), (42, 42), (0, 0))) for picture in numbered(50))  # It crops to the centre.
    for step, sample in enumerate(extractor.sampler(None)(read_timeline(encode(tmp_path / "a.mp4", bordered)))):
        numbers = [number_of(picture) for picture in sample.clip]
        assert (len(numbers), numbers[0], numbers[-1]) == (16, int(step * 12.5), int(step * 12.5 + 12.1))
    assert step == 3


def test_bad_weights_and_imports_are_named(tmp_path):
    save_file({"other": torch.zeros(1)}, tmp_path / "a.safetensors")
    with pytest.raises(reelpick.InputError, match=r"conv1\.weight"):
        reelpick.Detector(backbone=f"c3d-fc7:{tmp_path / 'a.safetensors'}")
    with pytest.raises(reelpick.ReelpickError, match="WIDTH"):
        reelpick.Detector(backbone="imported:8")
    detector = reelpick.Detector(backbone="imported:8:0.25")
    for rows in (np.ones((3, 7)), np.full((3, 8), np.nan), np.array([{}])):
        np.save(tmp_path / "a.npy", rows)
        with pytest.raises(reelpick.InputError, match="numbers"):
            detector.features(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", np.ones((3, 8)))
    assert detector.features(tmp_path / "a.npy").duration_s == 0.75
