"""Puts the CPU kernels into a private copy of a model.

A layer is replaced only if its code is that of transformers' Llama, as it is in most models derived
from that. Each replacement runs the layer's own code on tensors that the kernels cannot read.
"""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from transformers.activations import SiLUActivation
from transformers.models.llama import modeling_llama as llama

from rollick.kernels import layers, products
from rollick.kernels.library import serves


class Linear(nn.Linear):
    def forward(self, states: Tensor) -> Tensor:
        return products.linear(states, self.weight, self.bias)


class Embedding(nn.Embedding):
    def forward(self, ids: Tensor) -> Tensor:
        master = getattr(self.weight, products.MASTER, None)
        plain = self.max_norm is None and not (self.scale_grad_by_freq or self.sparse)
        if master is None or not (plain and serves(self.weight)):
            return super().forward(ids)
        return layers.embed(ids, self.weight, master, self.padding_idx)


_REPLACED = {nn.Linear: Linear, nn.Embedding: Embedding}


def fuse(model: nn.Module) -> None:
    for module in model.modules():
        kind: Any = type(module)
        module.__class__ = _REPLACED.get(kind) or _fused(kind) or kind


@functools.cache
def _fused(kind: Any) -> type | None:
    def rms_norm(self: Any, states: Tensor) -> Tensor:
        if not (serves(states, self.weight) and states.shape[-1:] == self.weight.shape):
            return kind.forward(self, states)
        return layers.rms_norm(states, self.weight, self.variance_epsilon)

    def mlp(self: Any, states: Tensor) -> Tensor:
        gate, up = self.gate_proj(states), self.up_proj(states)
        fusable = type(self.act_fn) in (nn.SiLU, SiLUActivation) and serves(gate, up)
        return self.down_proj(layers.swiglu(gate, up) if fusable else self.act_fn(gate) * up)

    forward: Callable[..., Any] | None
    if _same_code(kind.forward, llama.LlamaRMSNorm.forward):
        forward = rms_norm
    elif _same_code(kind.forward, llama.LlamaMLP.forward):
        forward = mlp
    else:
        forward = _with_rotary_kernel(inspect.unwrap(kind.forward))
    return forward and type(kind.__name__, (kind,), {"forward": forward})


def _with_rotary_kernel(forward: Any) -> Callable[..., Any] | None:
    """The same code, in a namespace of its own, where one name means the kernel."""
    name = "apply_rotary_pos_emb"
    if name not in getattr(getattr(forward, "__code__", None), "co_names", ()):
        return None
    names = forward.__globals__
    if not all(_same_code(names.get(each), getattr(llama, each)) for each in (name, "rotate_half")):
        return None
    own = types.FunctionType(
        forward.__code__, names | {name: _rotary}, forward.__name__, forward.__defaults__, forward.__closure__
    )
    own.__kwdefaults__ = forward.__kwdefaults__
    return own


def _rotary(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1) -> Any:
    fits = all(each.shape[:1] + each.shape[2:] == cos.shape == sin.shape for each in (query, key))
    if unsqueeze_dim != 1 or cos.requires_grad or not (fits and serves(query, key, cos, sin)):
        return llama.apply_rotary_pos_emb(query, key, cos, sin, unsqueeze_dim)
    return tuple(layers.rotate(each.transpose(1, 2), cos, sin).transpose(1, 2) for each in (query, key))


def _same_code(function: Any, model: Any) -> bool:
    def code(each: Any) -> Any:
        if isinstance(each, nn.Module):  # transformers wraps some functions so, to be able to swap them.
            each = inspect.getclosurevars(type(each).forward).nonlocals.get("func")
        if not isinstance(each := inspect.unwrap(each), types.FunctionType):
            return None
        own = each.__code__
        constants = [constant for constant in own.co_consts if constant != each.__doc__]
        return own.co_code, own.co_names, constants, each.__defaults__

    return code(function) is not None and code(function) == code(model)
