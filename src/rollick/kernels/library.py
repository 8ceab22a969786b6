"""The loaded kernels, and how they are called."""

import ctypes
import dataclasses
import functools
import struct
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from rollick.kernels import building


@dataclasses.dataclass(frozen=True)
class Library:
    functions: ctypes.CDLL | None = None
    target: str | None = None
    problem: str | None = None
    """Why there are none, on a CPU that could run them."""

    @property
    def lanes(self) -> int:
        return 8 if self.target == "avx2" else 16


@functools.cache
def load(target: str) -> Library:
    try:
        return _load(target, building.cached_path(target))
    except OSError:  # The cache cannot be written, or what it holds cannot be loaded.
        try:
            with tempfile.TemporaryDirectory() as folder:
                return _load(target, Path(folder, "kernels.so"))
        except OSError as error:
            return Library(problem=str(error))


def _load(target: str, path: Path) -> Library:
    if not path.exists():
        started = time.perf_counter()
        try:
            building.build(target, path)
        except building.Unavailable as reason:
            return Library(problem=str(reason))
        _unreported.append(time.perf_counter() - started)
    return Library(ctypes.CDLL(str(path)), target)


_active = Library()
_unreported: list[float] = []


def take_compile_seconds() -> float:
    """What this process has spent on compiling since the last call."""
    seconds = sum(_unreported)
    _unreported.clear()
    return seconds


def use(wanted: bool) -> Library:
    """Switches the kernels on or off for this process, as torch sets its threads."""
    global _active
    targets = building.targets(torch.cpu.get_capabilities()) if wanted else []
    _active = load(targets[0]) if targets else Library()
    return _active


def active() -> Library:
    return _active


def serves(first: Tensor, *others: Tensor | None) -> bool:
    """Whether the kernels can read these tensors, which must be of one type."""
    if _active.functions is None or first.dtype not in (torch.bfloat16, torch.float32):
        return False
    for each in (first, *others):
        if each is not None and not (type(each) in _PLAIN and each.is_cpu and each.dtype is first.dtype):
            return False
    return first.numel() > 0


_PLAIN = (Tensor, torch.nn.Parameter)


def run(name: str, dtype: torch.dtype, *arguments: Tensor | int | float | None) -> None:
    """The kernel reads each argument as the type that it is given in."""
    kinds = tuple(map(type, arguments))
    words = [address(each) if isinstance(each, Tensor) else each or 0 for each in arguments]
    kernel(name)(_packer(kinds)(torch.get_num_threads(), dtype is torch.bfloat16, *words))


def kernel(name: str) -> Callable[[bytes], None]:
    return getattr(_active.functions, name + "_kernel")


def address(tensor: Tensor) -> int:
    assert tensor.is_contiguous()
    return tensor.data_ptr()


@functools.cache
def _packer(kinds: tuple[type, ...]) -> Callable[..., bytes]:
    return struct.Struct("qq" + "".join("d" if kind is float else "q" for kind in kinds)).pack
