"""Attention over a prefix tree and over the engine's cache. Each tensor is [tokens, heads, head size]."""

import math
from typing import Any

import torch
from torch import Tensor

from rollick.kernels.library import run, serves

_NO_WINDOW = 2**30
MAX_PARTS = 8
"""Of a head's backward pass. Each has gradients of its own for all keys and values."""


def attends(query: Tensor, key: Tensor, value: Tensor) -> bool:
    even = key.shape[2] % 2 == value.shape[2] % 2 == query.shape[1] % key.shape[1] == 0
    return even and serves(query, key, value) and key.shape[1] == value.shape[1]


def describe_heads(
    query: Tensor, value: Tensor, scale: float | None, window: int | None
) -> tuple[int | float, ...]:
    (_, heads, size), (_, count, value_size) = query.shape, value.shape
    reach = min(window or _NO_WINDOW, _NO_WINDOW)
    return count, heads // count, size, value_size, reach, float(scale or size**-0.5)


def attend_tree(
    query: Tensor, key: Tensor, value: Tensor, heads: tuple[int | float, ...], positions: Tensor, ends: Tensor
) -> Tensor:
    assert len(query) == len(key) == len(ends)
    shape = (*heads, positions, ends, len(ends))
    return _TreeAttention.apply(query.contiguous(), key.contiguous(), value.contiguous(), shape)


def attend_cache(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: tuple[int | float, ...],
    batch: tuple[Tensor, ...],
    cache: tuple[Tensor, ...],
) -> Tensor:
    """`batch` is as in attention.h. `cache` is the prompts' keys and values, and then the replies'."""
    output = query.new_empty(*query.shape[:2], value.shape[2])
    slabs: tuple[Any, ...] = (*cache[:2], cache[0].shape[2], *cache[2:], cache[2].shape[2])
    new = query.contiguous(), key.contiguous(), value.contiguous()
    run("attend_cache", query.dtype, *heads, *batch, *batch[0].shape, *slabs, *new, output)
    return output


class _TreeAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, shape: tuple[Any, ...]) -> Tensor:
        output = query.new_empty(*query.shape[:2], value.shape[2])
        run("attend_tree", query.dtype, *shape, query, key, value, output)
        ctx.save_for_backward(query, key, value)
        ctx.shape = shape
        return output

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value = ctx.saved_tensors
        threads = torch.get_num_threads()
        parts = min(threads // math.gcd(threads, key.shape[1]), MAX_PARTS)  # As many for every thread.
        to_query = torch.empty_like(query)
        sums = [each.new_zeros(parts, *each.shape, dtype=torch.float32) for each in (key, value)]
        given = query, key, value, upstream[0].contiguous()
        run("attend_tree_backward", query.dtype, *ctx.shape, *given, parts, to_query, *sums)
        return to_query, *(each.sum(0) for each in sums), None
