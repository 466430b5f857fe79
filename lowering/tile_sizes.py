"""A tile's extents are powers of two, and at least 16 on the matrix units."""

from __future__ import annotations

from .problem import Problem, bytes_of


def padded(size: int, least: int = 16) -> int:
    return max(least, 1 << (size - 1).bit_length())


def padded_head_sizes(problem: Problem) -> tuple[int, int]:
    """Tiles that are converted on their way to shared memory may share an address there.

    So they get rows of 128 bytes, which lie alike for K and V. `Kernel.load_keys` says why that matters.
    """
    stored = {bytes_of(x) for x in (problem.k.value, problem.v.value)}
    least = 64 if 1 in stored else 16
    return padded(problem.head_size, max(least, 8 * max(stored))), padded(problem.value_size, least)


def pieces(size: int) -> list[tuple[int, int]]:
    """One or two tiles that cover `size` with the least padding, as (offset, extent): 192 is 128 and 64."""
    half = padded(size) // 2
    if half < 16 or padded(size - half) == half:
        return [(0, padded(size))]
    return [(0, half), (half, padded(size - half))]


def pieces_width(size: int) -> int:
    return sum(extent for _, extent in pieces(size))
