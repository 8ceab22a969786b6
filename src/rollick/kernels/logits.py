"""Rows of logits: their statistics and their gradient, without a copy in fp32 where there are kernels."""

from typing import NamedTuple

import torch
from torch import Tensor

from rollick.kernels.library import run, serves

_NEGLIGIBLE = -100.0
"""A log-prob whose probability is as good as 0. Those of masked ids would overflow a product."""


class Picks(NamedTuple):
    """The ids whose log-probs have a gradient. Row r has those from bounds[r] up to bounds[r + 1]."""

    bounds: Tensor
    ids: Tensor
    by_logprob: Tensor


def summarize(logits: Tensor, temperature: float) -> Tensor:
    """For each row its top, log_sum and entropy. A log-prob is (logit - top) / temperature - log_sum."""
    if serves(logits):
        summary = logits.new_empty(len(logits), 3, dtype=torch.float32)
        run("summarize", logits.dtype, *logits.shape, 1 / temperature, logits, summary)
        return summary
    top = logits.amax(-1, keepdim=True).float()
    shifted = (logits - top).div_(temperature).clamp_min_(_NEGLIGIBLE)
    weights = shifted.exp()
    total = weights.sum(-1)
    return torch.stack([top[:, 0], total.log(), total.log() - shifted.mul_(weights).sum(-1) / total], 1)


def differentiate(
    logits: Tensor, temperature: float, summary: Tensor, by_entropy: Tensor, picks: Picks
) -> Tensor:
    """May overwrite the logits. Of a log-prob it is onehot - p, and of the entropy -p (log p + entropy)."""
    if serves(logits):
        if ((picks.ids < 0) | (picks.ids >= logits.shape[1])).any():
            raise IndexError(f"A scored id is outside the vocabulary of {logits.shape[1]}.")
        given = summary, by_entropy.contiguous(), *picks
        run("differentiate", logits.dtype, *logits.shape, 1 / temperature, logits, *given)
        return logits
    top, log_sum, entropy = summary[:, :, None].unbind(1)
    rows = torch.repeat_interleave(picks.bounds.diff(), output_size=len(picks.ids))
    slope, by_logprob = by_entropy[:, None] / temperature, picks.by_logprob / temperature
    level = (slope * entropy).index_add_(0, rows, by_logprob[:, None])
    logprobs = (logits - top).div_(temperature).sub_(log_sum)
    gradient = logprobs.exp().mul_(logprobs.clamp_min_(_NEGLIGIBLE).mul_(-slope).sub_(level))
    return gradient.index_put_((rows, picks.ids), by_logprob, accumulate=True).to(logits.dtype)


def draw(logits: Tensor, temperatures: Tensor, randoms: Tensor) -> tuple[Tensor, Tensor]:
    """An id for each row and its log-prob, by two random numbers. Only where the kernels serve."""
    ids = logits.new_empty(len(logits), dtype=torch.int64)
    logprobs = torch.empty_like(temperatures)
    assert randoms.shape == (len(logits), 2) and randoms.dtype is temperatures.dtype is torch.float32
    given = logits.contiguous(), temperatures, randoms.contiguous()
    run("draw", logits.dtype, *logits.shape, *given, ids, logprobs)
    return ids, logprobs
