"""Elementary functions of vectors, good to a few units in the last place. A NaN gives a NaN."""

import math

from t7.backends.cpu.jit.intrinsics import (
    Vector,
    absolute,
    exponent_field,
    fma,
    if_equal,
    if_less,
    low_bits_as_exponent,
)
from t7.backends.cpu.jit.object_cache import inlined

_BIAS = 127  # of a float's exponent field
_ROUNDER = 1.5 * 2**23 + _BIAS  # adding it leaves a biased whole number in the lowest bits
_LOG_2_HIGH = 0.693359375  # so short that its whole multiples are exact
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH
# Of x**2 to x**6: those with the least relative error in exp(x) - 1, for |x| <= log(2) / 2.
_SERIES = 0.499999981, 0.166665432, 0.0416672018, 0.00836658053, 0.00138825103
_COTH = 1 / 3, -0.02216  # of x**2 and x**4 in x * coth(x); the second stands for later terms too
_LEAST, _MOST = -87.0, 88.0  # between these, exp is a normal number
_OVERFLOWING = 89.0  # the nearest power of two to its exp is infinite
_SATURATED = 10.0  # its tanh rounds to 1


@inlined
def larger(a: Vector, b: Vector) -> Vector:
    """A NaN in either wins."""
    return if_equal(b, b, if_less(a, b, b, a), b)


@inlined
def smaller(a: Vector, b: Vector) -> Vector:
    return if_equal(b, b, if_less(b, a, b, a), b)


@inlined
def _clamp(x: Vector, low: float, high: float) -> Vector:
    x = if_less(x, low, low, x)
    return if_less(high, x, high, x)


@inlined
def _exp_parts(x: Vector, low: float, high: float) -> tuple[Vector, Vector]:
    """n + _ROUNDER and a small fraction, such that exp(x) = 2**n * (1 + fraction) in the range."""
    x = _clamp(x, low, high)
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    whole = rounded - _ROUNDER
    rest = fma(whole, -_LOG_2_LOW, fma(whole, -_LOG_2_HIGH, x))
    square = rest * rest  # Estrin's scheme: these functions wait on latency, not on throughput
    later = fma(fma(rest, _SERIES[4], _SERIES[3]), square, fma(rest, _SERIES[2], _SERIES[1]))
    return rounded, fma(fma(later, rest, _SERIES[0]), square, rest)


@inlined
def exp(x: Vector) -> Vector:
    """The power of two comes in two factors, so that it can overflow and fade out."""
    rounded, fraction = _exp_parts(x, -105.0, 89.0)
    scale = low_bits_as_exponent(rounded + if_less(x, 0.0, 32.0, -32.0))
    return fma(scale, fraction, scale) * if_less(x, 0.0, 2.0**-32, 2.0**32)


@inlined
def decay(x: Vector) -> Vector:
    """exp(x) for x <= 0, but 0 in place of denormal numbers, which slow some CPUs."""
    rounded, fraction = _exp_parts(x, _LEAST, _MOST)
    scale = low_bits_as_exponent(rounded)
    return if_less(x, _LEAST, 0.0, fma(scale, fraction, scale))


@inlined
def growth(x: Vector) -> Vector:
    """exp(x) - 1, exact also near 0. It never overflows."""
    rounded, fraction = _exp_parts(x, _LEAST, _MOST)
    scale = low_bits_as_exponent(rounded)
    return fma(scale, fraction, scale - 1.0)


@inlined
def elu(x: Vector) -> Vector:
    return if_less(x, 0.0, growth(x), x)


@inlined
def _over_tanh(x: Vector, divisor: float) -> Vector:
    """x / tanh(x / divisor), for |x / divisor| <= log(2) / 4."""
    square = x * x
    return fma(fma(square, _COTH[1] / divisor**3, _COTH[0] / divisor), square, divisor)


@inlined
def tanh(x: Vector) -> Vector:
    """By the addition theorem, from a multiple of log(2) / 2, whose tanh is a simple fraction."""
    x = _clamp(x, -_SATURATED, _SATURATED)
    rounded = fma(x, 2 / math.log(2), _ROUNDER)
    rest = fma(rounded - _ROUNDER, -math.log(2) / 2, x)
    scale, ratio = low_bits_as_exponent(rounded), _over_tanh(rest, 1.0)
    less, more = scale - 1.0, scale + 1.0
    return fma(less, ratio, more * rest) / fma(more, ratio, less * rest)


@inlined
def sigmoid(x: Vector) -> Vector:
    """It divides anyway, so exp(-x) is a short fraction: 2**n * (ratio - rest) / (ratio + rest)."""
    x = _clamp(x, -_OVERFLOWING, -_LEAST)
    rounded = fma(x, -1 / math.log(2), _ROUNDER)
    whole = rounded - _ROUNDER
    rest = fma(whole, _LOG_2_LOW, fma(whole, _LOG_2_HIGH, x))
    ratio = _over_tanh(rest, 2.0)
    return (ratio + rest) / fma(low_bits_as_exponent(rounded), ratio - rest, ratio + rest)


@inlined
def _log_near_one(excess: Vector) -> Vector:
    """log(1 + excess) for an excess in -0.5..1, by the series of artanh."""
    ratio = excess / (excess + 2.0)
    square = ratio * ratio
    fourth = square * square
    first = fma(fma(square, 2 / 9, 2 / 7), fourth, fma(square, 2 / 5, 2 / 3))
    rest = fma(fourth, 2 / 15, fma(square, 2 / 13, 2 / 11))
    return fma(fma(rest, fourth * fourth, first), square, 2.0) * ratio


@inlined
def log(x: Vector) -> Vector:
    scaled = x * if_less(x, 1.0, 2.0**32, 2.0**-32)  # away from both ends of the range
    whole = exponent_field(scaled * math.sqrt(2)) - _BIAS
    rest = _log_near_one(fma(scaled, low_bits_as_exponent(_ROUNDER - whole), -1.0))
    whole = whole + if_less(x, 1.0, -32.0, 32.0)
    finite = fma(whole, _LOG_2_HIGH, fma(whole, _LOG_2_LOW, rest))
    positive = if_less(x, math.inf, finite, x)
    return if_less(0.0, x, positive, if_equal(x, 0.0, -math.inf, math.nan))


@inlined
def softplus(x: Vector) -> Vector:
    return if_less(x, 0.0, 0.0, x) + _log_near_one(decay(0.0 - absolute(x)))
