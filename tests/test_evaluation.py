import json
from itertools import product

import h5py
import numpy as np
import pytest
from footage import SHARED
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from sklearn.metrics import average_precision_score

from reelpick import InputError
from reelpick.cli import main
from reelpick.pipelines import metrics
from reelpick.pipelines.datasets import read_labels, split_by_user
from reelpick.pipelines.evaluate import evaluate
from reelpick.pipelines.predict import Prediction
from reelpick.pipelines.summary import choose_shots, knapsack

LABELS = SHARED / "labels"
real_labels = pytest.mark.skipif(not LABELS.exists(), reason="the published labels are not at ../shared/labels")


def report(capsys, *arguments):
    assert main(["evaluate", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=1, max_size=40).filter(
        lambda rows: any(r[0] for r in rows)
    )
)
def test_average_precision_agrees_with_scikit_learn_ties_included(rows):
    labels, scores = np.array([row[0] for row in rows]), np.array([row[1] for row in rows], float)
    plain = metrics.average_precision(labels, scores)
    assert plain == pytest.approx(average_precision_score(labels, scores))
    assert plain - 1e-9 <= metrics.average_precision(labels, scores, interpolated=True) <= 1 + 1e-9


def test_metrics_on_a_case_worked_by_hand():
    scores = np.repeat(np.arange(8.0, 0, -1), 50)  # Eight blocks of 5 s, best first.
    second, seventh = (np.arange(400) // 50 == block for block in (1, 6))
    assert metrics.normalised_summary_duration(second, scores) == (100 - 25) / (400 - 25)
    assert metrics.recall_at_five(second | seventh, scores, 5) == 0.5
    assert metrics.top_five_precision(second | seventh, scores, 5) == 0.5
    assert metrics.f_score(second, second | seventh) == pytest.approx(2 / 3)
    late = np.array([False, True, True])
    assert metrics.average_precision(late, np.array([3.0, 2, 1]), interpolated=True) == pytest.approx(2 / 3)


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 12)), min_size=1, max_size=8), st.integers(0, 30))
def test_the_knapsack_is_optimal(items, capacity):
    values, sizes = np.array(items).T
    chosen = knapsack(values.astype(float), sizes, capacity)
    assert sizes[chosen].sum() <= capacity
    options = [np.array(bits) for bits in product((0, 1), repeat=len(items))]
    assert values[chosen].sum() == max(values @ bits for bits in options if sizes @ bits <= capacity)


@given(st.floats(0.04, 300), st.floats(0.01, 1), st.integers(0, 20), st.integers(0, 999))
def test_a_summary_is_never_empty_or_over_budget(duration_s, ratio, cuts, seed):
    random = np.random.default_rng(seed)
    cuts = np.sort(random.uniform(0, duration_s, cuts)).repeat(2).reshape(-1, 2)
    edges = np.ravel(choose_shots(random.random(int(duration_s * 2) + 1), 0.5, duration_s, cuts, ratio))
    assert (np.diff([0, *edges, duration_s]) >= 0).all()
    assert 0 < (edges[1::2] - edges[::2]).sum() <= ratio * duration_s + 1e-9


def test_summe_takes_the_best_suited_annotator_and_stretches_frames_to_the_video(tmp_path):
    chosen = np.zeros((1000, 2), np.uint8)
    chosen[100:200, 0], chosen[800:900, 1] = 1, 3
    savemat(tmp_path / "a walk.mat", {"user_score": chosen, "video_duration": 20.0})
    data = read_labels(tmp_path)
    scores = (np.arange(80) // 8 == 1).astype(float)  # The real video lasts twice what the labels say.
    result = evaluate(data, [Prediction(example, 0.5, scores, 40.0) for example in data.examples])
    assert result.metrics["f_score"].value > 75  # The mean over the two would be half of it.
    assert result.metrics["map"].value == 55


@pytest.fixture
def simulated_tvsum(tmp_path):
    """Made-up ratings in TVSum's layout: a MATLAB 7.3 struct array, whose fields are columns of references.

    Each of two videos lasts 40 s at 10 frames a second, and its three annotators all prefer the same 4 s.
    """
    path = tmp_path / "ydata-tvsum50.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for row, (name, best_frame) in enumerate([("walk-1", 80), ("ride_2", 320)]):
            ratings = np.ones((3, 400))
            ratings[:, best_frame : best_frame + 40] = [[5], [4], [3]]
            text = np.array([[ord(letter)] for letter in name], np.uint16)
            for field, value in {"video": text, "length": [[40.0]], "user_anno": ratings}.items():
                column = file.require_dataset(f"tvsum50/{field}", (2, 1), h5py.ref_dtype)
                column[row, 0] = file.create_dataset(f"#refs#/{field}{row}", data=value).ref
    return path


def test_tvsum_highlights_are_the_frames_rated_above_an_annotators_median(simulated_tvsum):
    examples = read_labels(simulated_tvsum).examples
    found = [(each.video_id, each.video_s, each.answer, each.importance.max()) for each in examples]
    videos = [("walk-1", [[8, 12]]), ("ride_2", [[32, 36]])]
    assert found == [(name, 40, answer, rating) for name, answer in videos for rating in (5, 4, 3)]


def test_tvsum_annotators_who_agree_predict_each_other(simulated_tvsum, capsys):
    crowd, chance = (report(capsys, simulated_tvsum, "--model", name) for name in ("crowd", "random"))
    assert (crowd["examples"], crowd["metrics"]["map"]["value"]) == (6, 100)
    assert crowd["metrics"]["f_score"]["value"] > 65 > chance["metrics"]["f_score"]["value"]


def test_the_crowd_leaves_out_the_user_and_every_answer(tmp_path):
    rows = ["v,0,1,a,False", "v,5,1,a,True", "v,2,1,b,False", "v,2,1,b,False", "v,8,1,b,True"]
    (tmp_path / "a.csv").write_text("\n".join(["youtubeId,start,duration,user_id,is_last", *rows]))
    first, second = read_labels(tmp_path / "a.csv").examples
    assert (first.crowd.users, second.crowd.users) == ([[(2, 3), (2, 3)]], [[(0, 1)]])
    shares = first.crowd.shares(10, 1)
    assert (shares.argmax(), shares.sum()) == (2, pytest.approx(0.5, abs=0.01))  # One user, shrunk by half.


def test_broken_labels_are_named(tmp_path):
    (tmp_path / "a.mat").write_text("not MATLAB's")
    for path in (tmp_path, tmp_path / "a.mat"):
        with pytest.raises(InputError, match=r"a\.mat: cannot be read"):
            read_labels(path)


@real_labels
def test_baselines_on_the_real_phd_gifs_labels(capsys):
    path = LABELS / "phd-gifs" / "testing.csv"
    chance, position = (report(capsys, path, "--model", name) for name in ("random", "position"))
    assert chance["examples"] == 844
    assert chance["skipped"]["users whose target video has no usable duration"] == 6
    assert chance["kept"]["rows with no usable video_duration"] == 209
    blocks = chance["metrics"]["map_blocks"]
    assert blocks["low"] < 12 <= blocks["value"] <= 13.5 < blocks["high"]
    assert position["metrics"]["map_blocks"]["value"] >= 14
    training, validation = ({example.user_id for example in part.examples} for part in split_by_user(read_labels(path)))
    assert (len(training), len(validation), training & validation) == (765, 85, set())


@real_labels
def test_the_other_published_labels(capsys):
    assert report(capsys, LABELS / "summe", "--model", "crowd")["metrics"]["map"]["value"] > 40
    splits = [read_labels(LABELS / "youtube-highlights", split) for split in ("train", "test")]
    videos = [{example.video_id for example in data.examples} for data in splits]
    assert (len(videos[0] | videos[1]), videos[0] & videos[1]) == (10, set())
    assert splits[1].skipped["listed videos with no labels"] > 0
