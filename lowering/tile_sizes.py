"""A tile's extents are powers of two, and at least 16 on the matrix units."""

from __future__ import annotations

from .problem import Problem, bytes_of


def padded(size: int, least: int = 16) -> int:
    return max(least, 1 << (size - 1).bit_length())


def padded_head_sizes(problem: Problem) -> tuple[int, int]:
    return padded(problem.head_size, 32 if bytes_of(problem.k.value) == 1 else 16), padded(problem.value_size)


def pieces(size: int) -> list[tuple[int, int]]:
    """One or two tiles that cover `size` with the least padding, as (offset, extent): 192 is 128 and 64."""
    half = padded(size) // 2
    if half < 16 or padded(size - half) == half:
        return [(0, padded(size))]
    return [(0, half), (half, padded(size - half))]


def pieces_width(size: int) -> int:
    return sum(extent for _, extent in pieces(size))
