import itertools

import numpy as np
import pytest

from t7.loaders.format.decimals import parse_run

DOUBLE = np.dtype(np.float64)
FILLER = b"0.25 " * 1000


@pytest.mark.parametrize(
    "spelling", [b"%.9g", b"%g", b"%.15g", b"%.17g", b"%.25g", b"%+.3e", b"%.0f"]
)
@pytest.mark.parametrize("decades", [1, 10, 300])
def test_long_runs_give_the_same_bits_as_float(spelling, decades):
    random = np.random.default_rng(0)
    numbers = random.normal(size=2000) * 10.0 ** random.integers(-decades, decades, 2000)
    words = [
        b"-0",
        b"0",
        b"1e-" + b"9" * 30,
        b"9007199254740993",
        *(spelling % number for number in numbers),
    ]
    expected = np.array([float(word) for word in words])
    assert parse_run(b" ".join(words), DOUBLE).tobytes() == expected.tobytes()


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5])
def test_every_short_word_is_read_or_refused_as_by_float(length):
    for letters in itertools.product(b"1.e-", repeat=length):
        word = bytes(letters)
        try:
            expected = [0.25] * 1000 + [float(word)]
        except ValueError:
            with pytest.raises(ValueError):
                parse_run(FILLER + word, DOUBLE)
        else:
            assert parse_run(FILLER + word, DOUBLE).tolist() == expected
