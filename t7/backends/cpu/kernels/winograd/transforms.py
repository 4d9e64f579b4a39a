"""Winograd's three transforms along one axis, on 4 or 6 points.

A line of `points` inputs and a filter of `taps` give `points - taps + 1` outputs. Four points are
0, ±1 and infinity. Six are 0, ±P, ±Q and infinity.
"""

from t7.backends.cpu.jit.intrinsics import Vector, fma, load, load_before, store, zeros
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.jit.target import LANES

P, Q = 0.625, 1.5  # the textbook 1 and 2 give three to five times the error
P2, Q2 = P * P, Q * Q
Pixels = tuple[int, int, int, int, int, int]  # addresses


@inlined
def _put_pair(
    target: int, stride: int, index: int, even: Vector, odd: Vector, point: float
) -> None:
    """The values at +point and -point, in neighbouring lines."""
    store(target, index, fma(odd, point, even))
    store(target + stride, index, fma(odd, -point, even))


@inlined
def _put_filter_pair(
    origin: int, step: int, taps: int, target: int, stride: int, point: float, scale: float
) -> None:
    even = odd = zeros(LANES)
    for tap in range(0, taps, 2):
        even = fma(load(origin + tap * step, 0), scale, even)
        if tap + 1 < taps:
            odd = fma(load(origin + (tap + 1) * step, 0), scale, odd)
        scale *= point * point
    _put_pair(target, stride, 0, even, odd, point)


@inlined
def filter_line(points: int, taps: int, origin: int, step: int, target: int, stride: int) -> None:
    if points == 4:
        store(target, 0, load(origin, 0) * -1.0)
        _put_filter_pair(origin, step, taps, target + stride, stride, 1.0, 0.5)
    else:
        at_p, at_q = 1 / (2 * P2 * (P2 - Q2)), 1 / (2 * Q2 * (Q2 - P2))
        store(target, 0, load(origin, 0) * (1 / (P2 * Q2)))
        _put_filter_pair(origin, step, taps, target + stride, stride, P, at_p)
        _put_filter_pair(origin, step, taps, target + 3 * stride, stride, Q, at_q)
    store(target + (points - 1) * stride, 0, load(origin + (taps - 1) * step, 0))


@inlined
def input_line(
    points: int, pixels: Pixels, target: int, stride: int, channels: int, is_narrow: bool
) -> None:
    """Transform the first `points` of these pixels. The last vector overlaps the one before.

    Narrow pixels have fewer channels than a vector, which is then filled with zeros.
    """
    p0, p1, p2, p3, p4, p5 = pixels
    for start in range(0, channels, LANES):
        c = 0 if is_narrow else min(start, channels - LANES)
        if is_narrow:
            d0, d1 = load_before(p0, c, channels), load_before(p1, c, channels)
            d2, d3 = load_before(p2, c, channels), load_before(p3, c, channels)
            d4, d5 = load_before(p4, c, channels), load_before(p5, c, channels)
        else:
            d0, d1, d2, d3 = load(p0, c), load(p1, c), load(p2, c), load(p3, c)
            d4, d5 = load(p4, c), load(p5, c)
        if points == 4:
            store(target, c, d2 - d0)
            _put_pair(target + stride, stride, c, d2, d1, 1.0)
            store(target + 3 * stride, c, d3 - d1)
        else:
            store(target, c, fma(d0, P2 * Q2, fma(d2, -P2 - Q2, d4)))
            _put_pair(target + stride, stride, c, fma(d2, -Q2, d4), fma(d1, -Q2, d3), P)
            _put_pair(target + 3 * stride, stride, c, fma(d2, -P2, d4), fma(d1, -P2, d3), Q)
            store(target + 5 * stride, c, fma(d1, P2 * Q2, fma(d3, -P2 - Q2, d5)))


@inlined
def output_line(
    points: int, size: int, origin: int, step: int, target: int, stride: int, channels: int
) -> None:
    """Output i sums each point's value times the point to the power i. The last adds infinity's."""
    for c in range(0, channels, LANES):
        m0, m1, m2 = load(origin, c), load(origin + step, c), load(origin + 2 * step, c)
        sum_p, gap_p = m1 + m2, m1 - m2
        if points == 4:
            store(target, c, m0 + sum_p)
            last = gap_p
            if size > 2:
                store(target + stride, c, last)
                last = sum_p
        else:
            m3, m4 = load(origin + 3 * step, c), load(origin + 4 * step, c)
            sum_q, gap_q = m3 + m4, m3 - m4
            store(target, c, m0 + sum_p + sum_q)
            last = fma(gap_p, P, gap_q * Q)
            if size > 2:
                store(target + stride, c, last)
                last = fma(sum_p, P2, sum_q * Q2)
            if size > 3:
                store(target + 2 * stride, c, last)
                last = fma(gap_p, P * P2, gap_q * (Q * Q2))
            if size > 4:
                store(target + 3 * stride, c, last)
                last = fma(sum_p, P2 * P2, sum_q * (Q2 * Q2))
        store(target + (size - 1) * stride, c, last + load(origin + (points - 1) * step, c))
