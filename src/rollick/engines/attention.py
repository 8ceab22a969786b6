"""A decoding pass's attention: one new token per row sees its shared prompt and its own reply so far."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rollick.engines.cache import Slab
from rollick.kernels.attention import attend_cache, attends, describe_heads
from rollick.models.attention import additive_mask

BENCH = 8
"""Rows of one prompt that a kernel's thread takes together."""


class Seating(NamedTuple):
    """Which rows go with which prompt."""

    seats: Tensor
    """For each prompt its rows, padded with -1."""
    lengths: Tensor
    """Of each prompt."""
    owners: Tensor
    """Each row's prompt,"""
    places: Tensor
    """its seat there,"""
    written: Tensor
    """and how many tokens of its reply are in the cache."""

    @classmethod
    def of(cls, lengths: Sequence[int], owners: Sequence[int], written: Sequence[int]) -> "Seating":
        seats = np.full((len(lengths), np.bincount(owners).max()), -1)
        taken, places = [0] * len(seats), []
        for row, owner in enumerate(owners):
            seats[owner, taken[owner]] = row
            places.append(taken[owner])
            taken[owner] += 1
        return cls(*(torch.as_tensor(each) for each in (seats, lengths, owners, places, written)))

    @property
    def widths(self) -> tuple[int, int]:
        """How much of the prompts' and the replies' slab is read."""
        return int(self.lengths.max()), int(self.written.max()) + 1


class DecodeAttention:
    """A prompt's keys are read once for all its rows. Nothing here waits for the device."""

    def __init__(self, prompts: Slab, replies: Slab, seating: Seating, widths: tuple[int, int]) -> None:
        self._layers: Iterator[tuple[Tensor, ...]]
        self._layers = zip(*[iter(prompts.tensors)] * 2, *[iter(replies.tensors)] * 2, strict=True)
        self._seating, self._widths = seating, widths
        self._batch: tuple[Tensor, ...] = ()
        self._masks: dict[tuple[int | None, int], tuple[Tensor, Tensor]] = {}

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        cache = next(self._layers)
        if not (attends(query, key, value) and cache[0].dtype is query.dtype):
            return self._in_two_parts(query, key, value, scale, window, cache)
        if not self._batch:
            seats, lengths, owners, _, written = self._seating
            benches = F.pad(seats, (0, -seats.shape[1] % BENCH), value=-1).reshape(-1, BENCH)
            self._batch = benches[benches[:, 0] >= 0], owners, written, lengths
        return attend_cache(
            query, key, value, describe_heads(query, value, scale, window), self._batch, cache
        )

    def _in_two_parts(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        window: int | None,
        cache: tuple[Tensor, ...],
    ) -> Tensor:
        """The prompt's part and the reply's are merged by their log-sum-exp."""
        (prompt_keys, prompt_values, reply_keys, reply_values), seating = cache, self._seating
        rows = torch.arange(len(query), device=query.device)
        reply_keys[rows, :, seating.written] = key
        reply_values[rows, :, seating.written] = value
        # Query heads that share a key head stand in for query positions: [rows, key heads, group, size].
        query = query.unflatten(1, (key.shape[1], -1))
        group, (prompts, seats) = query.shape[2], seating.seats.shape
        prompt_mask, reply_mask = self._mask(window, group, query.dtype)

        used = np.s_[: len(query), :, : self._widths[1]]
        own, own_sum = attend_with_sum(query, reply_keys[used], reply_values[used], reply_mask, scale)
        used = np.s_[:prompts, :, : self._widths[0]]
        seated = query[seating.seats].transpose(1, 2).flatten(2, 3)
        shared, shared_sum = (
            each.unflatten(2, (seats, group))[seating.owners, :, seating.places]
            for each in attend_with_sum(seated, prompt_keys[used], prompt_values[used], prompt_mask, scale)
        )
        share = (own_sum - shared_sum).sigmoid_()[..., None]
        return shared.float().lerp_(own.float(), share).to(query.dtype).flatten(1, 2)

    def _mask(self, window: int | None, group: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        if (window, group) not in self._masks:
            seats, lengths, _, _, written = self._seating
            # CUDA's fused kernel wants a mask's rows to start at multiples of 16.
            prompt, reply = (torch.arange(each + -each % 16, device=seats.device) for each in self._widths)
            age = written[:, None] - reply
            in_reply, in_prompt = age >= 0, (prompt < lengths[:, None])[:, None]
            if window is not None:
                in_reply &= age < window
                near = (lengths[:, None] + written[seats])[:, :, None] - prompt < window
                in_prompt = (in_prompt & near)[:, :, None].expand(-1, -1, group, -1).flatten(1, 2)
            self._masks[window, group] = (
                additive_mask(in_prompt[:, None], dtype)[..., : self._widths[0]],
                additive_mask(in_reply[:, None, None], dtype)[..., : self._widths[1]],
            )
        return self._masks[window, group]


def attend_with_sum(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None
) -> tuple[Tensor, Tensor]:
    """Attention's output, and the log-sum-exp of its scores."""
    if query.is_cpu and key.shape[-1] == value.shape[-1]:
        fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return fused(query, key, value, attn_mask=mask, scale=scale)
    if query.is_cuda:
        cuda = torch.backends.cuda
        if cuda.can_use_efficient_attention(cuda.SDPAParams(query, key, value, mask, 0.0, False, False)):
            return attend_on_cuda(query, key, value, mask, scale)
    return attend_unfused(query, key, value, mask, scale)


def attend_on_cuda(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None
) -> tuple[Tensor, Tensor]:
    bias = mask.expand(*query.shape[:3], key.shape[2])
    fused = torch.ops.aten._scaled_dot_product_efficient_attention
    output, sums = fused(query, key, value, bias, True, scale=scale)[:2]
    return output, sums[:, :, : query.shape[2]]  # It pads them.


def attend_unfused(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None
) -> tuple[Tensor, Tensor]:
    scores = query.float() @ key.float().mT * (scale or query.shape[-1] ** -0.5) + mask
    return scores.softmax(-1).to(value.dtype) @ value, scores.logsumexp(-1)
