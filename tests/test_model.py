import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from reelpick.models import dense, tain
from reelpick.models.base import Batch, Histories, Videos, set_divergence
from reelpick.models.factory import build_model
from reelpick.models.fcsn import Upsample
from reelpick.schemas.architectures import ARCHITECTURES, Design
from reelpick.schemas.features import FeatureSpec
from reelpick.storage.formats import dump_state, load_state

WIDTH = 24
SPEC = FeatureSpec("x", WIDTH, 0.5)


def small(arch, **options):
    torch.manual_seed(0)
    return build_model(Design(arch, 1 if arch == "default" else 1 / 16, **options), SPEC).eval()


def batch(sizes, seed=0):
    """Videos and histories of the given sizes, with rubbish in the padding."""
    torch.manual_seed(seed)
    steps, gifs = (torch.tensor(counts) for counts in zip(*sizes, strict=True))
    vectors = [functional.normalize(torch.randn(len(sizes), int(n.max()), WIDTH), dim=2) for n in (steps, gifs)]
    masks = [torch.arange(int(n.max())) < n[:, None] for n in (steps, gifs)]
    return Videos(vectors[0], torch.rand(*masks[0].shape, 5), masks[0]), Histories(vectors[1], masks[1])


def alone(videos, histories, index):
    steps, gifs = int(videos.mask[index].sum()), int(histories.mask[index].sum())
    return (
        Videos(*(tensor[index : index + 1, :steps] for tensor in vars(videos).values())),
        Histories(*(tensor[index : index + 1, :gifs] for tensor in vars(histories).values())),
    )


@pytest.mark.parametrize("arch", ARCHITECTURES)
@settings(max_examples=12)
@given(st.lists(st.tuples(st.integers(1, 130), st.integers(0, 40)), min_size=2, max_size=3), st.integers(0, 99))
def test_any_length_works_and_padding_changes_nothing(arch, sizes, seed):
    model, (videos, histories) = small(arch), batch(sizes, seed)
    model.prime(histories.gifs)
    with torch.no_grad():
        for weight in model.parameters():  # As if trained, so that no branch hides behind a zero.
            weight += 0.02 * torch.randn_like(weight)
        together = model(videos, histories)
        for index, (steps, _) in enumerate(sizes):
            expected = model(*alone(videos, histories, index))[0]
            assert expected.shape == (steps,)
            assert expected.isfinite().all()
            torch.testing.assert_close(together[index, :steps], expected, atol=3e-3, rtol=1e-3)


@pytest.mark.parametrize("one_product", [False, True], ids=["as on a CPU", "as on a GPU"])
@pytest.mark.parametrize("arch", ["default", "adaptive-h-fcsn"])
def test_stored_states_scored_together_give_each_ones_forward_pass(arch, one_product, monkeypatch):
    monkeypatch.setattr(dense, "uses_onednn", lambda _: not one_product and dense._IS_X86)
    model, (videos, histories) = small(arch), batch([(40, 3), (33, 3), (1, 3), (64, 3)])
    singles, history = [alone(videos, histories, index)[0] for index in range(4)], alone(videos, histories, 0)[1]
    with torch.no_grad():
        states = [load_state(dump_state(model.encode_one_video(video))) for video in singles]
        logits, _, lengths = model.score_many(states, model.encode_one_history(history))
        for curve, length, video in zip(logits, lengths, singles, strict=True):
            torch.testing.assert_close(curve[:length], model(video, history)[0], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_history_matters_only_to_those_that_say_so_and_leaves_no_trace(arch):
    model, (videos, first), (_, second) = small(arch), batch([(60, 4)]), batch([(60, 4)], seed=1)
    video = model.encode_video(videos)
    users = [model.encode_history(histories) for histories in (first, second)]
    answers = [model.score(video, user) for user in users]
    assert torch.equal(answers[0], model(videos, first))
    assert torch.equal(*answers) is not model.personalises


@pytest.mark.parametrize(("width", "millions"), [(8192, 147.2), (384, 112.2)])
def test_adaptive_h_fcsn_has_the_papers_size(width, millions):
    with torch.device("meta"):
        model = build_model(Design("adaptive-h-fcsn"), FeatureSpec("x", width, 0.5))
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6, 1) == millions
    assert (model.fc.in_features, model.fc.out_features) == (4096, 9216)


def test_the_affine_choices():
    assert small("h-fcsn").values.requires_grad
    assert not small("h-fcsn", fixed_affine=True).values.requires_grad
    videos, _ = batch([(200, 0)])
    for arch, normalised in (("h-fcsn", True), ("fcsn", False)):
        assert bool(small(arch).encode_video(videos)["deep"].mean(1).abs().max() < 1e-3) is normalised


def test_upsampling_is_a_deconvolution():
    layer, steps = Upsample(16), torch.randn(3, 7, 2)
    nn.init.normal_(layer.weight)
    second, first = layer.weight.view(2, 2, 16, 2)
    kernel = torch.cat([first, second], 1).transpose(1, 2)
    torch.testing.assert_close(layer(steps), functional.conv_transpose1d(steps.mT, kernel, stride=16).mT)


def test_t_ain_is_equation_2():
    activations, gamma, delta, layer = torch.randn(2, 9, 5), torch.randn(2, 5), torch.randn(2, 5), nn.Linear(5, 3)
    expected = functional.instance_norm(activations.mT).mT * gamma[:, None] + delta[:, None]
    ours = tain.modulate(tain.normalise(activations, torch.ones(2, 9, dtype=torch.bool)), gamma, delta, layer)
    torch.testing.assert_close(ours, layer(expected))


def test_the_set_loss_is_kl_from_the_labels_and_keeps_fractions():
    labels, logits = torch.tensor([[0.0, 0.5, 1.0, 9.0]]), torch.tensor([[1.0, -1.0, 0.3, 9.0]])
    expected = functional.kl_div(logits[:, :3].log_softmax(1), labels[:, :3].softmax(1), reduction="sum")
    torch.testing.assert_close(set_divergence(labels, logits, torch.tensor([[True, True, True, False]]))[0], expected)


def test_a_set_without_a_highlight_is_skipped_and_the_dual_learner_trains_both_heads():
    videos, histories = batch([(12, 0), (30, 0)])
    labels = torch.zeros(2, 30)
    labels[0, 3] = 1
    example = Batch(videos, histories, labels, labels * 0, [1, 2], batch([(5, 0), (40, 0)], seed=1)[0])
    assert (small("set").loss(example) > 0).tolist() == [True, False]
    dual = small("dual")
    dual.loss(example).sum().backward()
    assert all(head[0].weight.grad.abs().sum() > 0 for head in (dual.fine, dual.coarse))


def test_random_weights_decide_nothing():
    inputs, answers = batch([(30, 4), (30, 0)]), []
    for seed in (1, 2):
        torch.manual_seed(seed)
        answers.append(build_model(Design(), SPEC).eval()(*inputs))
    assert torch.equal(*answers)


def test_z_h_reaches_the_score_through_t_ain():
    model, (videos, histories) = small("default"), batch([(30, 4)])
    video, user = model.encode_video(videos), model.encode_history(histories)
    torch.testing.assert_close(user["z_h"], functional.normalize(histories.gifs.mean(1)))
    assert not torch.allclose(model.score(video, user), model.score(video, user | {"gamma": -user["gamma"]}), atol=1e-3)


def test_what_was_learnt_does_not_touch_a_new_taste():
    model, (videos, known) = small("default"), batch([(30, 6)])
    known.gifs[..., WIDTH // 2 :] = 0
    known = Histories(functional.normalize(known.gifs, dim=2), known.mask)
    new = Histories(known.gifs.flip(2), known.mask)
    before = [model(videos, histories) for histories in (known, new)]
    model.prime(known.gifs[:1])
    for weight in (model.memory.also, model.affine.weight):
        nn.init.normal_(weight)
    assert not torch.allclose(model(videos, known), before[0], atol=0.1)
    assert torch.equal(model(videos, new), before[1])
