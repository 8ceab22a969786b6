"""Linear layers for decoding on x86 CPUs, where few rows meet large weights."""

import platform

import torch
from torch import Tensor, nn

from rollick.hardware import has_bf16
from rollick.kernels import products
from rollick.models.fusing import Linear

MIN_WEIGHTS = 2**16
"""Below this size, the fixed cost of a oneDNN call outweighs the gain."""


class PackedLinear:
    """A linear layer's forward on a copy of its weight in a blocked layout, made at first use."""

    def __init__(self, layer: nn.Linear) -> None:
        self._weight, self._bias = layer.weight, layer.bias
        self._packed: Tensor | None = None

    def __call__(self, states: Tensor) -> Tensor:
        if self._packed is None:
            self._by_kernel = products.multiplies(self._weight)
            pack = products.pack if self._by_kernel else torch.ops.mkldnn._reorder_linear_weight
            self._packed = pack(self._weight.detach(), *(() if self._by_kernel else (64,)))
        if self._by_kernel:
            return products.linear(states, self._weight, self._bias, self._packed)
        return torch.ops.mkldnn._linear_pointwise(states, self._packed, self._bias, "none", [], "")

    def release(self) -> None:
        self._packed = None


def pack_linear_layers(module: nn.Module) -> list[PackedLinear]:
    """Switches the module's large linear layers to packed weights, where this machine has them."""
    if platform.machine().lower() not in ("x86_64", "amd64") or not torch.backends.mkldnn.is_available():
        return []
    dtypes = (torch.float32, torch.bfloat16) if has_bf16(torch.device("cpu")) else (torch.float32,)
    packed = []
    for layer in module.modules():
        if type(layer) not in (nn.Linear, Linear) or layer.weight.numel() < MIN_WEIGHTS:
            continue
        if layer.weight.is_cpu and layer.weight.dtype in dtypes:
            packed.append(PackedLinear(layer))
            layer.forward = packed[-1]  # type: ignore[method-assign,assignment]
    return packed
