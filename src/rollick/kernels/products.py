"""A linear layer's three matrix products.

The kernels beat PyTorch's mostly by what they leave out: the weights' gradient is added straight to
its fp32 sum, and a decoding pass reads weights that were packed once.
"""

import functools
import math
import struct
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rollick.kernels import library

MASTER = "fp32_master"
"""An attribute of a weight: the parameter in whose `grad` its gradient is to gather."""


def multiplies(weight: Tensor, *others: Tensor | None) -> bool:
    """Where a CPU has AMX, PyTorch's bf16 products are several times faster than any on vectors."""
    if not (library.serves(weight, *others) and weight.is_contiguous()):
        return False
    return weight.dtype is torch.float32 or not _has_amx()


def linear(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not (multiplies(weight, states, bias) and states.numel() and states.shape[-1] == weight.shape[1]):
        return F.linear(states, weight, bias)
    if torch.is_grad_enabled():
        return _Linear.apply(states, weight, bias)
    output = states.new_empty(*states.shape[:-1], len(weight))
    _product(states.contiguous(), False, weight, False, output, bias=bias)
    return output


def to_inputs(by_output: Tensor, weight: Tensor) -> Tensor:
    if not multiplies(weight, by_output):
        return by_output @ weight
    output = by_output.new_empty(*by_output.shape[:-1], weight.shape[1])
    _product(by_output.contiguous(), False, weight, True, output)
    return output


def add_to_weight(total: Tensor | None, by_output: Tensor, states: Tensor) -> Tensor:
    """Adds to a weight's gradient in fp32, or starts it."""
    by_output, states = (each.reshape(-1, each.shape[-1]).contiguous() for each in (by_output, states))
    if not multiplies(states, by_output):
        own = by_output.T @ states
        return own.float() if total is None else total.add_(own)
    adds, shape = total is not None, (by_output.shape[1], states.shape[1])
    total = states.new_empty(shape, dtype=torch.float32) if total is None else total
    assert total.shape == shape and total.dtype is torch.float32
    _product(by_output, True, states, True, total, adds)
    return total


class Packed:
    """A linear layer for decoding, without gradients. There the cost of a call counts, so it does little."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight, self._bias, self._packed = weight, bias, _pack(weight, False)
        self._kernel, self._dtype = library.kernel("product"), weight.dtype
        self._outputs, self._inputs = weight.shape

    def __call__(self, states: Tensor) -> Tensor:
        (*leading, inputs), outputs = states.shape, self._outputs
        if states.dtype is not self._dtype or inputs != self._inputs or not states.is_cpu:
            return F.linear(states, self._weight, self._bias)
        states, output = states.contiguous(), states.new_empty(*leading, outputs)
        bias = 0 if self._bias is None else self._bias.data_ptr()
        left = states.data_ptr(), inputs, False, math.prod(leading), inputs, 0
        right = 0, inputs, False, outputs, inputs, self._packed.data_ptr()
        head = torch.get_num_threads(), self._dtype is torch.bfloat16
        self._kernel(_PRODUCT(*head, *left, *right, output.data_ptr(), outputs, False, bias))
        return output


_PRODUCT = struct.Struct("18q").pack
"""The words that `_product` sends."""


def _pack(matrix: Tensor, turned: bool) -> Tensor:
    lanes, side = library.active().lanes, _side(matrix, turned)
    count, depth = _padded(side[3], lanes * lanes // 4), _padded(side[4], 4 * lanes // matrix.itemsize)
    packed = matrix.new_empty(count * depth)
    library.run("pack", matrix.dtype, *side, None, packed)
    return packed


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(states if ctx.needs_input_grad[1] else None, weight)
        ctx.master = getattr(weight, MASTER, None)
        return linear(states, weight, bias)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (states, weight), by_output = ctx.saved_tensors, upstream[0].contiguous()
        master: nn.Parameter | None = ctx.master
        to_weight = to_bias = None
        if ctx.needs_input_grad[1] and master is not None:
            master.grad = add_to_weight(master.grad, by_output, states)
        elif ctx.needs_input_grad[1]:
            to_weight = add_to_weight(None, by_output, states)
        if ctx.needs_input_grad[2]:
            to_bias = by_output.reshape(-1, len(weight)).sum(0)
        return to_inputs(by_output, weight) if ctx.needs_input_grad[0] else None, to_weight, to_bias


def _side(matrix: Tensor, turned: bool) -> tuple[Tensor, int, bool, int, int]:
    columns = matrix.shape[-1]
    rows = matrix.numel() // columns
    return (matrix, columns, True, columns, rows) if turned else (matrix, columns, False, rows, columns)


def _product(
    left: Tensor,
    left_turned: bool,
    right: Tensor,
    right_turned: bool,
    output: Tensor,
    adds: bool = False,
    bias: Tensor | None = None,
) -> None:
    # Every few rows of a turned side meet the whole right side, so that is packed beforehand.
    packed = _pack(right, right_turned) if left_turned else None
    name = "product" if output.dtype is left.dtype else "wide_product"
    sides = *_side(left, left_turned), None, *_side(right, right_turned), packed
    library.run(name, left.dtype, *sides, output, output.shape[-1], adds, bias)


def _padded(count: int, size: int) -> int:
    return -(-count // size) * size


@functools.cache
def _has_amx() -> bool:
    return bool(torch.cpu.get_capabilities().get("amx_bf16"))
