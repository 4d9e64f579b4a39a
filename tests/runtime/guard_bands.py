"""Arrays with forbidden memory next to them, because the kernels check no bounds."""

import ctypes
import math
import mmap
import sys

import numpy as np

BAND = np.float32(-1.2345e30)


class GuardedMemory:
    """Each array ends at a page that cannot be touched, and follows a band of marked floats."""

    def __init__(self):
        self.bands = []

    def empty(self, shape):
        count = math.prod(shape)
        usable = (count * 4 // mmap.PAGESIZE + 2) * mmap.PAGESIZE
        floats = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), np.float32)
        if sys.platform != "win32":
            fence, no_access = ctypes.c_void_p(floats.ctypes.data + usable), 0
            assert ctypes.CDLL(None).mprotect(fence, mmap.PAGESIZE, no_access) == 0
        start = usable // 4 - count
        floats[:start], floats[start : start + count] = BAND, np.nan
        self.bands.append(floats[:start])
        return floats[start : start + count].reshape(shape)

    def block(self, size):
        return self.empty([-(size // -4)]).view(np.uint8)

    def copy(self, array):
        guarded = self.empty(array.shape)
        guarded[...] = array
        return guarded

    def assert_intact(self):
        assert all((band == BAND).all() for band in self.bands)
