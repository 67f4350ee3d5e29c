import threading

import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reelpick.storage.vector_index import VectorIndex, gpu_copier

WIDTH = 16


def assert_brute_force(index, truth, random, count=5):
    queries = random.normal(size=(3, WIDTH)).astype(np.float32)
    for query, ids in zip(queries, index.search(queries, count)[1], strict=True):
        assert ids[ids >= 0].tolist() == sorted(truth, key=lambda number: -truth[number] @ query)[:count]


def churn(index, truth, random, ids, size):
    added, removed = random.permutation(ids)[: 2 * size].reshape(2, -1).tolist()
    vectors = random.normal(size=(size, WIDTH)).astype(np.float32)
    index.change(removed[: size // 2], added, vectors)
    truth.update(zip(added, vectors, strict=True))
    for number in removed[: size // 2]:
        truth.pop(number, None)


@pytest.mark.parametrize("copy", ["none", "frozen", "gpu"])
def test_updates_and_removals_stay_right_through_growth(copy):
    """`frozen` runs the GPU's logic on a copy in main memory. Probing every list keeps the search exact."""
    copier = {"none": None, "frozen": faiss.clone_index, "gpu": gpu_copier()}[copy]
    if copy == "gpu" and not copier:
        pytest.skip("there is no GPU with faiss-gpu")

    @settings(max_examples=20)
    @given(st.integers(0, 999), st.lists(st.tuples(st.integers(1, 80), st.booleans()), min_size=4, max_size=10))
    def check(seed, steps):
        index, truth, random = VectorIndex(WIDTH, 1000, exact_up_to=40, copier=copier), {}, np.random.default_rng(seed)
        for size, maintain in steps:
            churn(index, truth, random, 300, size)
            if maintain:
                index.maintain()
                assert len(truth) <= 40 or not index.is_exact
            assert_brute_force(index, truth, random)
        assert np.array_equal(index.vectors([*truth, 999]), [*truth.values(), np.zeros(WIDTH)])

    check()


def test_it_answers_and_takes_changes_while_it_grows(monkeypatch):
    index, truth, random = VectorIndex(WIDTH, 1000, exact_up_to=100), {}, np.random.default_rng(0)
    churn(index, truth, random, 12_000, 5000)
    arrived, go_on, read = threading.Semaphore(0), threading.Semaphore(0), index.vectors

    def slowly(ids):
        vectors = read(ids)
        arrived.release()
        go_on.acquire()
        return vectors

    monkeypatch.setattr(index, "vectors", slowly)
    (growing := threading.Thread(target=index.maintain)).start()
    pauses = 0
    while growing.is_alive():
        if arrived.acquire(timeout=0.05):
            churn(index, truth, random, 12_000, 700)
            assert_brute_force(index, truth, random)
            pauses += 1
            go_on.release()
    assert (pauses > 3, index.is_exact) == (True, False)
    assert sorted(index.search(np.ones((1, WIDTH), np.float32), len(truth) + 1)[1][0]) == [-1, *sorted(truth)]
    assert np.array_equal(read(list(truth)), list(truth.values()))
