"""Numbers from the text of an ASCII file.

numpy parses integers five times faster than floats. So a long run of plain decimals is read as
integers, which are then divided by their powers of ten.
"""

import re

import numpy as np

# Microsoft's C library prints 1.#INF, -1.#IND, 1.#QNAN and -nan(ind).
_WINDOWS_INF = re.compile(rb"1\.#INF0*")
_WINDOWS_NAN = re.compile(rb"1\.#(?:IND|QNAN|SNAN)0*|nan\(\w{0,8}\)")

_EXACT_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
_SAFE_INTEGER = 10**18  # Longer digits may have overflowed an int64.
_SPLIT_EXPONENTS = bytes.maketrans(b"e", b" ")
_WORTH_VECTORISING = 4000  # bytes


def standard_spelling(text: bytes) -> bytes:
    if b"#" in text or b"(" in text:
        return _WINDOWS_NAN.sub(b"nan", _WINDOWS_INF.sub(b"inf", text))
    return text


def parse_run(text: bytes, dtype: np.dtype) -> np.ndarray:
    """The numbers on a line: doubles for any floating type. ValueError if it holds other text."""
    text = standard_spelling(text).strip()
    if not text:
        return np.empty(0, dtype)
    if dtype.kind == "f":
        dtype = np.dtype(np.float64)
        if len(text) > _WORTH_VECTORISING and (fields := _Fields(text)).are_plain():
            return fields.numbers()
    return np.loadtxt([text.decode("ascii")], dtype, comments=None, ndmin=1)


class _Fields:
    """The runs of digits in a text. A number has one, and a second if it has an exponent."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.chars = chars = np.frombuffer(text + b" ", np.uint8)
        self.ends = np.flatnonzero((chars == ord(" ")) | (chars == ord("e")))
        self.starts = np.append(0, self.ends[:-1] + 1)
        self.dots = np.flatnonzero(chars == ord("."))
        self.dotted = np.searchsorted(self.ends, self.dots)
        self.raised = np.flatnonzero(chars[self.ends] == ord("e"))
        self.is_number = np.ones(len(self.ends), bool)
        self.is_number[self.raised + 1] = False

    def are_plain(self) -> bool:
        """Whether all the words are spelt like 1, -1.5 or 1.5e-07, with one space between."""
        is_digit = (self.chars >= ord("0")) & (self.chars <= ord("9"))
        firsts = self.chars[self.starts]
        signs = np.count_nonzero((firsts == ord("-")) | (firsts == ord("+")))
        return bool(
            np.count_nonzero(~is_digit) == len(self.ends) + len(self.dots) + signs
            and is_digit[self.ends - 1].all()
            and self.is_number[self.raised].all()
            and self.is_number[self.dotted].all()
            and np.diff(self.dotted).all()
        )

    def numbers(self) -> np.ndarray:
        integers = np.fromstring(self.text.translate(_SPLIT_EXPONENTS, b".+-"), np.int64, sep=" ")
        signs = np.where(self.chars[self.starts] == ord("-"), -1.0, 1.0)
        places = np.zeros(len(integers))
        places[self.dotted] = self.ends[self.dotted] - self.dots - 1
        places[self.raised] -= signs[self.raised + 1] * integers[self.raised + 1]
        is_usual = (integers < _SAFE_INTEGER) & (places >= 0) & (places < len(_EXACT_POWERS_OF_TEN))
        scales = _EXACT_POWERS_OF_TEN[(places * is_usual).astype(np.intp)]
        numbers = signs * _divide(integers * is_usual, scales)
        unusual = np.flatnonzero(~is_usual & self.is_number)
        starts, ends = self.starts[unusual], self.ends[unusual + np.isin(unusual, self.raised)]
        words = map(self.text.__getitem__, map(slice, starts.tolist(), ends.tolist()))
        numbers[unusual] = list(map(float, words))
        return numbers[self.is_number]


def _divide(integers: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The quotients rounded only once, although 17 digits are more than a double holds."""
    rounded = integers.astype(np.float64)
    lost = integers - rounded.astype(np.int64)
    quotients = rounded / scales
    if not lost.any():
        return quotients
    # Dekker's product: products of halves are exact, and so is this remainder.
    (a, b), (c, d), products = _halves(quotients), _halves(scales), quotients * scales
    remainders = (rounded - products) - (a * c - products + a * d + b * c + b * d)
    return quotients + (remainders + lost) / scales


def _halves(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    spread = numbers * (2**27 + 1)
    high = spread - (spread - numbers)
    return high, numbers - high
