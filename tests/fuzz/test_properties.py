"""A short, seeded run of what run.py does at length."""

import random

import pytest

import t7
from tests.fuzz.exercise import damaged, exercise, seeds


@pytest.fixture(scope="module")
def files():
    return seeds(step=3)


@pytest.fixture(autouse=True)
def small_tensors(monkeypatch):
    monkeypatch.setattr(t7.limits, "tensor_bytes", 2**20)


def test_damaged_fields_give_a_result_or_an_error(files):
    chance = random.Random(0)
    ran = [exercise(damaged(chance.choice(files), chance)) for _ in range(200)]
    assert 0.2 < sum(ran) / len(ran) < 0.8  # or the damage tests too little


def test_damaged_bytes_give_a_result_or_an_error(files):
    chance, ran = random.Random(1), []
    for _ in range(100):
        data = bytearray(chance.choice(files))
        data[chance.randrange(len(data))] = chance.choice([0, 1, 2, 3, 4, 127, 255])
        ran.append(exercise(bytes(data)))
    assert 0.2 < sum(ran) / len(ran) < 0.95
