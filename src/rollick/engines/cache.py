"""Keys and values in two parts: each prompt's, held once, and each reply's own."""

from collections.abc import Sequence

import torch


class Slab:
    """For each attention call, keys and then values as [slots, heads, length, head size]."""

    def __init__(self, shapes: Sequence[tuple[int, int]], dtype: torch.dtype, device: torch.device) -> None:
        self.tensors = [torch.zeros(0, heads, 0, size, dtype=dtype, device=device) for heads, size in shapes]

    @property
    def shape(self) -> tuple[int, int]:
        """Slots and length."""
        return self.tensors[0].shape[0], self.tensors[0].shape[2]

    def resize(self, slots: int, length: int) -> None:
        if (slots, length) == self.shape:
            return
        kept_slots, kept_length = min(slots, self.shape[0]), min(length, self.shape[1])
        for index, old in enumerate(self.tensors):
            # Zeros, because a masked NaN would still spread.
            self.tensors[index] = old.new_zeros(slots, old.shape[1], length, old.shape[3])
            self.tensors[index][:kept_slots, :, :kept_length] = old[:kept_slots, :, :kept_length]

    def compact(self, alive: Sequence[int], length: int) -> list[int]:
        """Fills the gaps between living slots from the end. Returns the old slot of each new one."""
        living = set(alive)
        late = sorted(slot for slot in living if slot >= len(living))
        order = [slot if slot in living else late.pop() for slot in range(len(living))]
        if moves := [(new, old) for new, old in enumerate(order) if new != old]:
            gaps, sources = torch.tensor(moves, device=self.tensors[0].device).unbind(1)
            for tensor in self.tensors:
                tensor[gaps, :, :length] = tensor[sources, :, :length]
        return order
