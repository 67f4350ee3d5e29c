import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from habits import BACKBONE, simulate
from running import command_of, eventually
from safetensors.torch import load_file, save_file
from scipy.io import savemat
from torch import distributed

import reelpick
from reelpick.cli import main
from reelpick.models.factory import build_model
from reelpick.pipelines.training.batches import deal, load_batch
from reelpick.pipelines.training.epochs import Run, fit
from reelpick.pipelines.training.learner import Learner, Team
from reelpick.pipelines.training.shards import Shard
from reelpick.schemas.architectures import ARCHITECTURES, Design

CPU = torch.device("cpu")
DESIGNS = {arch: Design(arch, 1 if arch == "default" else 1 / 16) for arch in ARCHITECTURES}
GLOBAL_BATCHES = [[0, 1, 2, 3], [4, 5, 6, 7, 8], [9]]  # Even shares, uneven ones, and an empty one.
COMPARED = ("default", "adaptive-h-fcsn", "dual")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("habits")
    return folder, simulate(folder)


def run_of(world, work, design, **changes):
    work.mkdir(exist_ok=True)
    return Run(design, world[1], world[0], work, work / "curves", changes=changes)


def test_batches_cover_an_epoch_once_with_little_padding(world):
    shard = Shard(world[0] / "training", world[1].width)
    batches = deal(shard, 8, seed=0, epoch=0)
    assert sorted(number for batch in batches for number in batch) == list(range(125))
    assert sum(len(set(shard.steps_of[batch])) > 1 for batch in batches) <= 4
    assert batches == deal(shard, 8, 0, 0) != deal(shard, 8, 0, 1)
    whole, capped = (load_batch(shard, range(20), CPU, max_history=most).histories for most in (None, 1))
    assert torch.equal(capped.gifs[:, 0], whole.gifs[torch.arange(20), whole.mask.sum(1) - 1])


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_trains(world, tmp_path, arch):
    progress = fit(run_of(world, tmp_path, DESIGNS[arch], epochs=3, learning_rate=0.003), Team())
    assert progress.losses[-1] < progress.losses[0]
    build_model(DESIGNS[arch], world[1]).load_state_dict(load_file(tmp_path / "best.safetensors"))


def test_a_resumed_run_ends_where_an_unbroken_one_does_and_patience_stops_it(world, tmp_path):
    def run(name, epochs):
        return fit(run_of(world, tmp_path / name, DESIGNS["adaptive-h-fcsn"], epochs=epochs), Team(), said.append)

    said = []
    run("broken", 1)
    assert run("broken", 3) == run("unbroken", 3)
    assert said[:3] == said[3:]
    stalled = fit(run_of(world, tmp_path, Design(), learning_rate=0.0, patience=2), Team())
    assert (stalled.epochs, stalled.best_epoch) == (2, 0)


def test_stored_video_states_give_the_gradients_of_fresh_ones(world, tmp_path):
    shard, model, found = Shard(world[0] / "training", world[1].width), build_model(Design(), world[1]), []
    model.prime([load_batch(shard, range(40), CPU).histories.gifs[:, 0]])
    for states in (None, tmp_path, tmp_path):
        learner = Learner(model, model.recipe, Team(), states)
        learner.backward(*next(learner.share(shard, list(range(0, 120, 6)), 0, None)))
        found.append(torch.cat([weight.grad.flatten() for weight in learner.weights]))
    assert any(tmp_path.iterdir())
    assert all((stored - found[0]).norm() < 1e-4 * found[0].norm() for stored in found[1:])


def gradients(rank, size, folder, spec, out):
    if size > 1:
        distributed.init_process_group("gloo", f"file://{out}/meeting", rank=rank, world_size=size)
    shard, found = Shard(folder / "training", spec.width), {}
    for arch in COMPARED:
        torch.manual_seed(0)
        model = build_model(DESIGNS[arch], spec).eval()  # Dropout draws differently for each share.
        model.prime([load_batch(shard, range(40), CPU).histories.gifs[:, 0]])
        learner = Learner(model, replace(model.recipe, mixed_precision=False), Team(rank, size), out / f"states-{size}")
        for index, numbers in enumerate(GLOBAL_BATCHES):
            ((batch, total),) = learner.share(shard, numbers, 0, None)
            learner.backward(batch, total)
            found[f"{arch} {index}"] = torch.cat([weight.grad.flatten() for weight in learner.weights])
    save_file(found, out / f"{rank}-of-{size}")


def test_two_workers_give_one_workers_gradients(world, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    gradients(0, 1, *world, tmp_path)
    torch.multiprocessing.spawn(gradients, (2, *world, tmp_path), nprocs=2)
    alone = load_file(tmp_path / "0-of-1")
    for name in ("0-of-2", "1-of-2"):
        for key, shared in load_file(tmp_path / name).items():
            assert (shared - alone[key]).norm() < 1e-3 * alone[key].norm(), key


@pytest.fixture(scope="module")
def trained(world, tmp_path_factory):
    """Two workers on Ray Train, one of which is killed on the way."""
    folder, out = world[0], tmp_path_factory.mktemp("trained") / "model"
    options = ["--videos", folder / "videos", "--validation", folder / "validation.csv", "--backbone", BACKBONE]
    options += ["--workers=2", "--epochs=8", "--patience=8", "--batch-size=3", "--learning-rate=0.005", "--out", out]
    command = [sys.executable, "-m", "reelpick.cli", "train", folder / "training.csv", *options]
    (out / ".training-killed").mkdir(parents=True)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:

        def workers():
            assert process.poll() is None
            family = psutil.Process(process.pid).children(recursive=True)
            found = [child for child in family if "RayTrainWorker" in " ".join(command_of(child))]
            return len(found) == 2 and found

        victim = eventually(workers)[1]
        eventually(lambda: any(out.glob(".training-*/*/0/checkpoint-*")))
        victim.kill()
        output = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return out, output


def test_ray_train_outlives_a_worker_and_the_model_has_learnt(world, trained, capsys):
    out, output = trained
    assert output.count("epoch 0:") == 1
    assert sorted(path.name for path in out.iterdir()) == ["config.json", "curves", "weights.safetensors"]
    assert len(list((out / "curves").glob("events.out.tfevents.*"))) == 2  # One from before the kill.
    assert json.loads((out / "config.json").read_text())["metrics"]["epochs"] == 8
    figures = []
    for options in (["--backbone", BACKBONE], ["--model", out]):
        arguments = ["evaluate", world[0] / "validation.csv", "--videos", world[0] / "videos", "--json", *options]
        assert main(list(map(str, arguments))) == 0
        figures.append(json.loads(capsys.readouterr().out)["metrics"]["map"]["value"])
    assert figures[0] < 45
    assert figures[1] > 85


def test_a_model_is_never_mixed_with_another_extractor_altered_or_overwritten(world, trained, tmp_path, capsys):
    with pytest.raises(reelpick.InputError, match="extractor that it was trained with"):
        reelpick.Detector("default", model=trained[0])
    shutil.copytree(trained[0], tmp_path / "copy")
    with (tmp_path / "copy" / "weights.safetensors").open("ab") as file:
        file.write(b" ")
    with pytest.raises(reelpick.InputError, match="not the weights"):
        reelpick.Detector(model=tmp_path / "copy")
    assert main(["train", str(world[0] / "training.csv"), "--videos", str(tmp_path), "--out", str(trained[0])]) == 2
    assert "exists already" in capsys.readouterr().err


def test_one_command_gives_the_papers_tables(world, tmp_path):
    folder = world[0]
    savemat(tmp_path / "v0.mat", {"user_score": (np.arange(600)[:, None] // 60 == [2, 5]) * 1, "video_duration": 48.0})
    options = [
        "--videos",
        folder / "videos",
        "--backbone",
        BACKBONE,
        "--scale=0.02",
        "--epochs=1",
        "--out",
        tmp_path / "m",
    ]
    options += ["--summe", tmp_path, "--summe-videos", folder / "videos"]
    command = [sys.executable, "-m", "reelpick.cli", "tables", folder / "training.csv", folder / "validation.csv"]
    output = subprocess.run([*command, *options], check=True, stdout=subprocess.PIPE, text=True).stdout
    assert [table.count(" to ") for table in output.split("Table ")[1:]] == [7, 5, 7, 1]
    cards = {path.parent.name: json.loads(path.read_text()) for path in tmp_path.glob("m/*/config.json")}
    assert len(cards) == 12
    assert cards["adaptive-h-fcsn-history-5"]["metrics"]["max_history"] == 5
    assert cards["h-fcsn-fixed"]["design"]["fixed_affine"]
