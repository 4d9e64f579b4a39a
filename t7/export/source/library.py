"""Definitions that exported source copies, each only if it uses it. Nothing here imports t7."""

# Its lines are as long as those of exported source.
# fmt: off

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class ScaledDropout(nn.Dropout):
    """Dropout that scales in evaluation, not in training."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * (1 - self.p)


class ScaledDropout2d(nn.Dropout2d):
    """Dropout of planes that scales in evaluation, not in training."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * (1 - self.p)


class ScaledDropout3d(nn.Dropout3d):
    """Dropout of planes that scales in evaluation, not in training."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * (1 - self.p)


class WithGradient(torch.autograd.Function):
    """Gives y, and passes `rule(grad, x, *others)` back to x."""

    @staticmethod
    def forward(context, rule: nn.Module, y: Tensor, *saved: Tensor) -> Tensor:
        context.rule = rule
        context.save_for_backward(*saved)
        return y.clone()

    @staticmethod
    def backward(context, grad: Tensor) -> tuple:
        x, *others = context.saved_tensors
        return None, None, context.rule(grad, x, *others), *[None] * len(others)


class StraightThrough(torch.autograd.Function):
    """Gives y, and passes the gradient back to x unchanged."""

    @staticmethod
    def forward(context, y: Tensor, x: Tensor) -> Tensor:
        return y.clone()

    @staticmethod
    def backward(context, grad: Tensor) -> tuple:
        return None, grad


def safe_sqrt(x: Tensor) -> Tensor:
    """The square root, with a slope of 0 at 0."""
    return x.masked_fill(x == 0, 1).sqrt() * (x != 0)


def pad_axis(x: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    size = x.shape[dim]
    at = torch.arange(-before, size + after, device=x.device)
    if mode in ("reflect", "symmetric"):
        repeats_edge = int(mode == "symmetric")
        at = torch.maximum(at, -at - repeats_edge)
        at = torch.minimum(at, 2 * size - 2 + repeats_edge - at)
    return x.index_select(dim, at % size if mode == "wrap" else at.clamp(0, size - 1))


def max_unpool(x: Tensor, pooled: Tensor, pool: nn.Module) -> Tensor:
    """Put each value where `pool` finds a maximum of `pooled`, among zeros."""
    _, places = pool(pooled.detach())
    zeros = torch.zeros_like(pooled).flatten(2)
    return zeros.scatter(2, places.flatten(2), x.flatten(2)).view_as(pooled)


def scan(step: nn.Module, state: list, sequences: list, *fixed: Tensor) -> tuple:
    """Run `step` along the first axis. Gives the last state, and then the outputs."""
    history = []
    for items in zip(*sequences, strict=True):
        results = step(*state, *items, *fixed)
        state, outputs = results[: len(state)], results[len(state) :]
        history.append(outputs)
    return *state, *map(torch.stack, zip(*history, strict=True))


def run_rnn(sums: Tensor, feedback: Tensor, hidden: Tensor, transfer) -> Tensor:
    """A plain recurrent layer along the first axis, given its inputs' part of the sums."""
    outputs = []
    for step in sums:
        hidden = transfer(step + F.linear(hidden, feedback))
        outputs.append(hidden)
    return torch.stack(outputs)


def run_lstm(sums: Tensor, feedback: Tensor, hidden: Tensor, cell: Tensor) -> tuple:
    """An LSTM along the first axis. Gives the outputs and the last cell."""
    outputs = []
    for step in sums:
        admit, retain, emit, new = (step + F.linear(hidden, feedback)).chunk(4, 1)
        cell = retain.sigmoid() * cell + admit.sigmoid() * new.tanh()
        hidden = emit.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs), cell


def run_peephole_lstm(
    sums: Tensor, feedback: Tensor, hidden: Tensor, cell: Tensor, peepholes: Tensor
) -> tuple:
    """An LSTM along the first axis, whose gates also see the cell."""
    outputs, (to_admit, to_retain, to_emit) = [], peepholes.chunk(3)
    for step in sums:
        admit, retain, emit, new = (step + F.linear(hidden, feedback)).chunk(4, 1)
        admit, retain = admit + to_admit * cell, retain + to_retain * cell
        cell = retain.sigmoid() * cell + admit.sigmoid() * new.tanh()
        hidden = (emit + to_emit * cell).sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs), cell


def run_gru(sums: Tensor, feedback: Tensor, hidden: Tensor, bias=None) -> Tensor:
    """A GRU along the first axis. Unlike nn.GRU, it resets the state before its
    product, unless that has a `bias`.
    """
    outputs, units = [], hidden.shape[1]
    for step in sums:
        gates = step[:, :-units] + F.linear(hidden, feedback[:-units])
        reset, update = gates.sigmoid().chunk(2, 1)
        if bias is None:
            recalled = F.linear(reset * hidden, feedback[-units:])
        else:
            recalled = reset * F.linear(hidden, feedback[-units:], bias)
        hidden = torch.lerp((step[:, -units:] + recalled).tanh(), hidden, update)
        outputs.append(hidden)
    return torch.stack(outputs)


def resize_bicubic(x: Tensor, size: list[int]) -> Tensor:
    """As Torch7's image.scale does it, which F.interpolate does not."""
    for length in size:
        at = torch.linspace(0, x.shape[2] - 1, length, device=x.device)
        x, rim = x.mT, (1, 2, 0, 0)
        x = 2 * F.pad(x, rim, "replicate") - F.pad(x, rim, "reflect")
        t, (a, b, c, d) = at.frac(), (x[..., at.long() + tap] for tap in range(4))
        cubic = 2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)
        x = b + t / 2 * (c - a + t * cubic)
    return x


def resize_bilinear(x: Tensor, size: list[int]) -> Tensor:
    """As Torch7's image.scale does it: shrinking averages each pixel's area."""
    for length in size:
        pixels = torch.arange(x.shape[-2], device=x.device)[:, None]
        if length > len(pixels):
            at = torch.linspace(0, len(pixels) - 1, length, device=x.device)
            shares = 1 - (at - pixels).abs()
        else:
            edges = torch.linspace(0, len(pixels), length + 1, device=x.device)
            shares = edges[1:].minimum(pixels + 1) - edges[:-1].maximum(pixels)
        x = x.mT @ F.normalize(shares.relu(), p=1, dim=0)
    return x


def resize_simple(x: Tensor, size: list[int]) -> Tensor:
    return F.interpolate(x, size)


def centre_crop(x: Tensor, height: int, width: int) -> Tensor:
    rows, cols = height - x.shape[-2], width - x.shape[-1]
    return F.pad(x, (cols // 2, cols - cols // 2, rows // 2, rows - rows // 2))


def rgb_to_yuv(x: Tensor) -> Tensor:
    red, green, blue = x.unbind(-3)
    y = 0.299 * red + 0.587 * green + 0.114 * blue
    u = -0.14713 * red - 0.28886 * green + 0.436 * blue
    v = 0.615 * red - 0.51499 * green - 0.10001 * blue
    return torch.stack([y, u, v], -3)


def rgb_to_lab(x: Tensor) -> Tensor:
    linear = torch.where(x > 0.04045, ((x + 0.055) / 1.055) ** 2.4, x / 12.92)
    red, green, blue = linear.unbind(-3)
    x = (0.412453 * red + 0.357580 * green + 0.180423 * blue) / 0.950456
    y = 0.212671 * red + 0.715160 * green + 0.072169 * blue
    z = (0.019334 * red + 0.119193 * green + 0.950227 * blue) / 1.088754
    x, y, z = (
        torch.where(t > 216 / 24389, t ** (1 / 3), (24389 / 27 * t + 16) / 116)
        for t in (x, y, z)
    )
    return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], -3)
