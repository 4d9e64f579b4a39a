"""Memory is idle during the GEMMs, so each point's fetches some pixels for the transforms."""

from t7.backends.cpu.executor.jobs import ceil_div
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.kernels.gemm.microkernel import Span
from t7.backends.cpu.kernels.images import Image, pixel, source_pixel
from t7.backends.cpu.kernels.winograd.grid import Grid, tile_at, tile_count
from t7.backends.cpu.kernels.winograd.schemes import Scheme, point_count


@inlined
def span_for(
    point: int, grid: Grid, scheme: Scheme, tiled: Image, halvings: int, tiles: tuple[int, int, int]
) -> Span:
    """A row of a few tiles, in the source or in the image that they cover, if that is pooled.

    `tiles` has the first of those to fetch in the image, the first in the source, and their count.
    """
    (down, across), count = scheme, tiles[2]
    share = ceil_div(count, max(point_count(scheme) // (2 * down.size), 1))
    piece, row = divmod(point, 2 * down.size)
    is_source, y = divmod(row, down.size)
    index = tiles[is_source] + piece * share
    if piece * share >= count or index >= tile_count(grid):
        return Span(tiled.address + 0, 0)
    (tile, top, left), pixels = tile_at(grid, index), share * across.size
    y = min(y, tile.rows - 1)
    if is_source:  # the tiles above and to the left have read the first taps
        row = (tile.top + y + down.taps - 1) * down.stride
        column = (tile.left + across.taps - 1) * across.stride
        size = pixels * across.stride * grid.source.image.pixel_stride
        return Span(source_pixel(grid.source, tile.sample, row, column), size)
    place = pixel(tiled, tile.sample, (top + y * grid.down.step) >> halvings, left >> halvings)
    return Span(place, pixels * tiled.pixel_stride >> halvings)
