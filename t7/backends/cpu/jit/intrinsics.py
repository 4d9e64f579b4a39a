"""What kernels need and numba lacks: vectors, raw addresses and atomics.

These work only in compiled code; `emitters` has their instructions. An address is an integer that
counts bytes. The index that follows one counts elements. Nothing here checks bounds: the ops' shape
rules and the job builders do.
"""

from typing import Any, TypeVar

Vector = Any  # has + - * and /. Where one is expected, a number fills every lane.
Lines = tuple[int, int, int]  # an address, a stride in bytes, and a count of up to SQUARE
Record = TypeVar("Record")

# Vector arithmetic


def zeros(lanes: int) -> Vector:
    """`lanes` must be a constant. LLVM splits a vector that is wider than a register."""


def splat(number: float) -> Vector: ...
def square_root(a: Vector) -> Vector: ...
def power(a: Vector, exponent: Vector) -> Vector: ...
def absolute(a: Vector) -> Vector: ...
def floor(a: Vector) -> Vector: ...
def sine(a: Vector) -> Vector: ...
def cosine(a: Vector) -> Vector: ...
def remainder(a: Vector, divisor: Vector) -> Vector: ...
def lane_sum(vector: Vector) -> float: ...


def fma(a: Vector, b: Vector, c: Vector) -> Vector:
    """a * b + c"""


def if_less(a: Vector, b: Vector, x: Vector, y: Vector) -> Vector:
    """x where a < b, else y. So a NaN gives y, as in the two below."""


def if_at_most(a: Vector, b: Vector, x: Vector, y: Vector) -> Vector: ...
def if_equal(a: Vector, b: Vector, x: Vector, y: Vector) -> Vector: ...


def all_equal(a: Vector, b: Vector) -> bool:
    """Whether they are equal in every lane."""


def nonzero_lanes(a: Vector) -> int:
    """A bit for each lane, from the lowest up, which is set unless the lane is 0 or -0."""


def permute(a: Vector, lanes: Vector) -> Vector:
    """The lanes of `a` with these numbers, modulo their count."""


def low_bits_as_exponent(a: Vector) -> Vector:
    """The floats whose exponent fields are the lowest bits of a's."""


def exponent_field(a: Vector) -> Vector:
    """As a number, for a positive a."""


# Bits of an integer


def bit_count(bits: int) -> int: ...


def lowest_bit(bits: int) -> int:
    """The position of the lowest one that is set. There must be one."""


# Pairs of bfloat16 numbers, each pair in a float's lane


def pairs_of(first: Vector, second: Vector) -> Vector:
    """Rounds to the nearest, and of two such to the even one."""


def first_of_pairs(pairs: Vector) -> Vector: ...
def second_of_pairs(pairs: Vector) -> Vector: ...


def dot_pairs(a: Vector, b: Vector, c: Vector) -> Vector:
    """c plus both products. One instruction where the CPU multiplies bfloat16, and else several."""


# Memory


def load(address: int, index: int) -> Vector: ...
def store(address: int, index: int, vector: Vector) -> None: ...


def load_like(like: Vector, address: int, index: int) -> Vector:
    """As many floats as another vector has."""


def load_before(address: int, index: int, end: int) -> Vector:
    """Like `load`, but the lanes from `end` on are zero, and their memory is not touched."""


def store_before(address: int, index: int, end: int, vector: Vector) -> None: ...


def gather(address: int, stride: int, count: int) -> Vector:
    """Floats that lie `stride` bytes apart. Lanes from `count` on repeat the last one."""


def gather_at(address: int, offsets: int) -> Vector:
    """The floats whose offsets from the address, in bytes, are in a table of integers."""


def transpose_square(source: Lines, target: Lines) -> None:
    """Copy lines of SQUARE floats into columns. The last line stands for any that are missing."""


def read(address: int, index: int) -> float: ...
def write(address: int, index: int, number: float) -> None: ...
def read_int(address: int, index: int) -> int: ...
def write_int(address: int, index: int, number: int) -> None: ...


def read_record(record_class: type[Record], address: int) -> Record:
    """A NamedTuple of integers, floats and more such tuples, as `jobs.encode` laid it out."""


def prefetch(address: int) -> None:
    """Start to fetch a line into the second-level cache. Any address is safe."""


# Threads. The atomics are sequentially consistent.


def atomic_add(address: int, amount: int) -> int:
    """Gives the value from before."""


def atomic_read(address: int) -> int: ...
def atomic_write(address: int, number: int) -> None: ...
def pause() -> None: ...


def call_address(function: int, arguments: tuple[int, ...]) -> None:
    """Call the C function at an address."""
