"""Which files a backbone's name leads to, and which changes to them change the extractor's version."""

import hashlib
import json
import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from backends import Backend
from footage import CLIPS
from huggingface_hub import constants, snapshot_download
from safetensors.torch import save_file
from stand_in_hub import stand_in_hub

import reelpick
from reelpick.cli import main
from reelpick.models.backbone_files import fingerprints
from reelpick.models.factory import build_model
from reelpick.models.hub import find_backbone
from reelpick.pipelines.extractors import open_extractor
from reelpick.pipelines.scorer import Scorer
from reelpick.pipelines.training.trainer import Sources, Trainer
from reelpick.schemas.architectures import Design
from reelpick.schemas.editions import Description
from reelpick.schemas.events import VideoUploaded
from reelpick.schemas.features import FeatureSpec
from reelpick.schemas.presets import PRESETS, Preset
from reelpick.schemas.settings import Settings
from reelpick.storage.model_folder import save_model
from reelpick.storage.store import Store

NAME, SMALL, WIDTH = "someone/tiny", PRESETS["fast"].backbone, 32
TINY = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A DINOv2 with random weights, which reelpick runs itself, and a ViT in shards, which transformers runs."""
    folder = tmp_path_factory.mktemp("backbones")
    torch.manual_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(**TINY)).save_pretrained(folder / "dinov2")
    vit = transformers.ViTModel(transformers.ViTConfig(**TINY, intermediate_size=WIDTH))
    vit.save_pretrained(folder / "vit", max_shard_size="80KB")
    pixels = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "vit" / "preprocessor_config.json").write_text(json.dumps(pixels))
    return {"dinov2": folder / "dinov2", "vit": folder / "vit", "timm": find_backbone("timm/resnet18.a1_in1k")}


@pytest.fixture(scope="module")
def small():
    return find_backbone(SMALL)


@pytest.fixture
def hub(originals, small, tmp_path):
    """The real backbones are found first, while the real cache is in use."""
    with stand_in_hub(tmp_path / "cache") as hub:
        yield hub


def edited(source, target, file="config.json", **changes):
    """Return a copy of a backbone, with one file's keys changed, reordered and formatted anew."""
    target.mkdir(parents=True)
    for path in source.iterdir():
        if path.name != file:
            (target / path.name).symlink_to(path.resolve())
    settings = json.loads((source / file).read_text()) | changes
    (target / file).write_text(json.dumps(dict(reversed(settings.items())), indent="\t"))
    return target


def preset_of(backbone):
    return Preset(str(backbone), 168, 0.5)


def spec_of(backbone):
    return open_extractor(preset_of(backbone), "cpu").spec


def released_spec(folder, width=WIDTH):
    """Return the spec that the first release computed, from every byte of the config."""
    files = [folder / "config.json", *sorted(folder.glob("*.safetensors"))]
    weights = hashlib.sha256(b"".join(hashlib.sha256(path.read_bytes()).digest() for path in files)).hexdigest()
    return FeatureSpec(hashlib.sha256(f"1 {weights} 168 0.5".encode()).hexdigest()[:16], width, 0.5)


def model_for(folder, backbone, spec):
    save_file(build_model(Design(), spec).state_dict(), weights := folder.with_suffix(".weights"))
    save_model(folder, weights, Design(), spec, preset_of(backbone), {})
    return str(folder)


def released_service(data, backbone, spec):
    """Return a service with one video, whose edition is as the first release stored it."""
    settings = Settings(data=str(data), allow=(str(CLIPS["car"].parent),))
    versions = [Scorer.load(None, spec).version]
    edition = Description(versions=versions, model=None, categories={}, preset=preset_of(backbone), spec=spec)
    Store.create(settings).registry.propose(edition, checked=True)
    backend = Backend(settings)
    backend.store.videos.apply([VideoUploaded(video_id="car", uri=str(CLIPS["car"]))])
    backend.settle()
    return backend


def test_the_presets_keep_their_released_versions():
    versions = {name: open_extractor(preset, "cpu").spec.extractor for name, preset in PRESETS.items()}
    assert versions == {"fast": "58759fe9ae873ee6", "default": "a661fb52ad68aa39", "best": "363879d0eafa6b88"}


def test_a_copy_of_a_presets_backbone_with_an_edited_config_has_the_presets_version(small, tmp_path):
    assert spec_of(edited(small, tmp_path / "copy", transformers_version="9")) == spec_of(SMALL)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("dinov2", {"transformers_version": "9", "notes": "ours", "patch_size": 14.0}),
        ("vit", {"transformers_version": "9", "_name_or_path": "x", "hidden_dropout_prob": 0.3, "id2label": {0: "a"}}),
        ("vit", {"file": "preprocessor_config.json", "image_processor_type": "Another"}),
        ("timm", {"label_names": ["a"], "num_classes": 1}),
    ],
)
def test_settings_that_do_not_affect_the_output_leave_the_fingerprint(originals, tmp_path, kind, changes):
    copy = edited(originals[kind], tmp_path / "copy", **changes)
    assert fingerprints(copy).of_network == fingerprints(originals[kind]).of_network


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("dinov2", {"num_attention_heads": 4}),
        ("vit", {"hidden_act": "relu"}),
        ("vit", {"file": "preprocessor_config.json", "image_mean": [0, 0, 0]}),
        ("timm", {"model_args": {"act_layer": "gelu"}}),
    ],
)
def test_settings_that_affect_the_output_change_the_fingerprint(originals, tmp_path, kind, changes):
    copy = edited(originals[kind], tmp_path / "copy", **changes)
    assert fingerprints(copy).of_network != fingerprints(originals[kind]).of_network


def test_a_model_accepts_its_backbone_after_an_edit_to_the_config(originals, tmp_path):
    model = model_for(tmp_path / "model", originals["vit"], spec := spec_of(originals["vit"]))
    copy = edited(originals["vit"], tmp_path / "copy", transformers_version="9")
    assert reelpick.Detector(model=model, backbone=str(copy)).scorer.spec == spec


def test_a_model_refuses_another_network(originals, tmp_path):
    model = model_for(tmp_path / "model", originals["dinov2"], released_spec(originals["dinov2"]))
    copy = edited(originals["dinov2"], tmp_path / "copy", num_attention_heads=4)
    with pytest.raises(reelpick.InputError, match="needs the extractor"):
        reelpick.Detector(model=model, backbone=str(copy))


@pytest.mark.parametrize("kind", ["dinov2", "vit"])
def test_a_released_model_on_a_folder_still_detects(originals, tmp_path, kind):
    model = model_for(tmp_path / "model", originals[kind], spec := released_spec(originals[kind]))
    assert reelpick.Detector(model=model).detect(CLIPS["car"]).model.endswith(spec.extractor[:8])


def test_a_released_model_works_where_its_preset_and_backbone_are_given_again(originals, tmp_path):
    model = model_for(tmp_path / "model", folder := originals["dinov2"], released_spec(folder))
    assert reelpick.Detector("fast", model=model, backbone=str(folder)).detect(CLIPS["car"]).highlights


def test_a_released_category_model_works_beside_a_new_model(originals, tmp_path):
    old = model_for(tmp_path / "old", folder := originals["dinov2"], released_spec(folder))
    new = model_for(tmp_path / "new", folder, spec_of(folder))
    assert reelpick.Detector(model=new, category_model=old).detect(CLIPS["car"]).highlights


def test_a_released_service_gets_its_commit_at_the_next_start(hub, originals, tmp_path):
    commit = hub.push(NAME, originals["dinov2"])
    backend = released_service(tmp_path / "data", NAME, released_spec(find_backbone(NAME)))
    assert backend.store.registry.live().preset.backbone == f"{NAME}@{commit}"


def test_training_records_the_commit_of_a_hub_backbone(hub, originals, tmp_path):
    commit = hub.push(NAME, originals["dinov2"])
    (tmp_path / "a.csv").write_text("youtubeId,start,duration,user_id,is_last\nv,0,1,a,True\nv,0,1,b,True")
    (tmp_path / "v.mp4").touch()
    trainer = Trainer(Sources(tmp_path / "a.csv", tmp_path), preset_of(NAME), "cpu", None, 1)
    assert trainer._preset.backbone == f"{NAME}@{commit}"


def test_a_released_model_finds_its_revision_in_the_cache_after_main_has_moved(hub, originals, tmp_path):
    for folder in (originals["dinov2"], edited(originals["dinov2"], tmp_path / "later", num_attention_heads=4)):
        hub.push(NAME, folder)
        snapshot_download(NAME)
    model = model_for(tmp_path / "model", NAME, spec := released_spec(originals["dinov2"]))
    assert reelpick.Detector(model=model).scorer.spec == spec


def test_a_released_service_on_a_folder_still_takes_uploads(originals, tmp_path):
    backend = released_service(tmp_path / "data", originals["dinov2"], released_spec(originals["dinov2"]))
    assert backend.store.videos.get("car").status == "ready"


def test_a_new_model_goes_live_on_a_released_services_features(originals, tmp_path):
    folder = originals["dinov2"]
    backend = released_service(tmp_path / "data", folder, released_spec(folder))
    model = model_for(tmp_path / "model", folder, spec_of(folder))
    assert main(["models", "promote", model, "--no-wait", *backend.options()]) == 0
    backend.settle()
    live = backend.store.registry.live()
    assert (live.model is not None, live.spec) == (True, released_spec(folder))


def test_a_service_stays_on_the_revision_that_it_was_promoted_with(hub, originals, tmp_path):
    hub.push(NAME, originals["dinov2"])
    live = Backend(Settings(data=str(tmp_path / "data"), backbone=NAME)).store.registry.live()
    hub.push(NAME, edited(originals["dinov2"], tmp_path / "later", num_attention_heads=4))
    shutil.rmtree(tmp_path / "cache")  # As on a new node.
    assert open_extractor(live.preset, "cpu").spec == live.spec


def test_a_preset_downloads_its_pinned_commit_and_not_main(hub, originals, small):
    hub.push(SMALL, originals["dinov2"], commit=small.name)
    hub.push(SMALL, originals["vit"])
    assert find_backbone(SMALL).name == small.name == "ed25f3a31f01632728cabb09d1542f84ab7b0056"


def test_a_preset_takes_a_cached_commit_of_the_same_network_without_asking_the_hub(hub, small, tmp_path):
    snapshot = tmp_path / "cache" / small.parents[1].name / "snapshots" / ("1" * 40)
    edited(small, snapshot, transformers_version="9")
    assert (find_backbone(SMALL), hub.requests) == (snapshot, 0)


def test_a_revision_can_be_named(hub, originals):
    first, second = hub.push(NAME, originals["dinov2"]), hub.push(NAME, originals["vit"])
    assert [find_backbone(name).name for name in (NAME, f"{NAME}@{first}", f"{NAME}@main")] == [second, first, second]


def test_an_unknown_revision_is_named(hub, originals):
    hub.push(NAME, originals["dinov2"])
    with pytest.raises(reelpick.ReelpickError, match=r"someone/tiny@v9.*RevisionNotFound"):
        find_backbone(f"{NAME}@v9")


def test_a_whole_cache_is_used_without_asking_the_hub(hub, originals):
    hub.push(NAME, originals["vit"])
    folder, hub.requests = snapshot_download(NAME), 0
    assert (str(find_backbone(NAME)), hub.requests) == (folder, 0)


@pytest.fixture(params=["model-00002-*", "*.index.json", "preprocessor_config.json", "config.json", "dangling link"])
def lost_file(request, hub, originals):
    """Return the file that a cached backbone has lost."""
    hub.push(NAME, originals["vit"])
    is_dangling = request.param == "dangling link"
    path = next(find_backbone(NAME).glob("model-00001-*" if is_dangling else request.param))
    path.resolve().unlink()
    if not is_dangling:
        path.unlink()
    return path


def test_a_partly_cached_backbone_is_completed(lost_file, originals):
    assert (find_backbone(NAME) / lost_file.name).read_bytes() == (originals["vit"] / lost_file.name).read_bytes()


def test_offline_a_partly_cached_backbone_names_what_it_lacks(lost_file):
    constants.HF_HUB_OFFLINE = True  # The stand-in puts it back.
    with pytest.raises(reelpick.ReelpickError, match=f"lacks {lost_file.name} in the cache"):
        find_backbone(NAME)


def test_a_folder_names_the_shard_that_it_lacks(originals, tmp_path):
    shard = next(edited(originals["vit"], tmp_path / "copy").glob("model-00002-*"))
    shard.unlink()
    with pytest.raises(reelpick.ReelpickError, match=f"lacks {shard.name}"):
        find_backbone(str(shard.parent))


def test_a_preset_is_stored_with_its_released_fields_alone(tmp_path):
    spec = spec_of(SMALL)
    preset = replace(PRESETS["fast"], stored_version=spec.extractor)
    edition = Description(versions=["v"], model=None, categories={}, preset=preset, spec=spec).model_dump(mode="json")
    model_for(tmp_path / "model", SMALL, spec)
    card = json.loads((tmp_path / "model" / "config.json").read_text())
    assert edition["preset"] == card["preset"] == {"backbone": SMALL, "size": 168, "step_s": 0.5}
