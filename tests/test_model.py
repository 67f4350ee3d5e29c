import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from reelpick.models import tain
from reelpick.models.base import Histories, Videos
from reelpick.models.default import DefaultModel

WIDTH = 24


def batch(sizes, seed):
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


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 70), st.integers(0, 9)), min_size=1, max_size=4), st.integers(0, 99))
def test_padding_changes_nothing(sizes, seed):
    model, (videos, histories) = DefaultModel(WIDTH, 0.5).eval(), batch(sizes, seed)
    together = model(videos, histories)
    for index, (steps, _) in enumerate(sizes):
        expected = model(*alone(videos, histories, index))[0]
        assert expected.isfinite().all()
        torch.testing.assert_close(together[index, :steps], expected, atol=2e-3, rtol=1e-3)


def test_random_weights_decide_nothing():
    inputs, answers = batch([(30, 4), (30, 0)], 0), []
    for seed in (1, 2):
        torch.manual_seed(seed)
        answers.append(DefaultModel(WIDTH, 0.5).eval()(*inputs))
    assert torch.equal(*answers)


def test_z_h_reaches_the_score_through_t_ain():
    model, (videos, histories) = DefaultModel(WIDTH, 0.5).eval(), batch([(30, 4)], 0)
    video, user = model.encode_video(videos), model.encode_history(histories)
    torch.testing.assert_close(user["z_h"], functional.normalize(histories.gifs.mean(1)))
    assert not torch.allclose(model.score(video, user), model.score(video, user | {"gamma": -user["gamma"]}), atol=1e-3)


def test_t_ain_is_equation_2():
    torch.manual_seed(0)
    activations, gamma, delta, weight = torch.randn(2, 9, 5), torch.randn(2, 5), torch.randn(2, 5), torch.randn(3, 5)
    expected = functional.instance_norm(activations.transpose(1, 2)).transpose(1, 2) * gamma[:, None] + delta[:, None]
    ours = tain.modulate(tain.normalise(activations, torch.ones(2, 9, dtype=torch.bool)), gamma, delta, weight)
    torch.testing.assert_close(ours, expected @ weight.T)
