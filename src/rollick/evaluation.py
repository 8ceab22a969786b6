"""Scoring a model on held-out tasks, with the uncertainty that their number leaves."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rollick.arness import ar_ness
from rollick.context import Context
from rollick.metrics import mean, statuses, summarize
from rollick.records import Episode, Group, Task
from rollick.rollouts.roller import EPISODES_AT_ONCE, Roller
from rollick.rollouts.verdicts import require_scores, settle_verdicts

Interval = tuple[float, float]

_Z = statistics.NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Means over tasks. Replies that no reward scored are counted in `unscored` and are in no mean."""

    reward: float
    tasks: int
    samples: int
    """Replies per task."""
    rewards: dict[str, float | None]
    accuracy: float | None
    """This and the next two are given where a reward says what solves a task."""
    pass_at_k: dict[int, float]
    majority: float | None
    """The accuracy of each task's commonest answer, with several samples."""
    intervals: dict[str, Interval]
    """95% confidence intervals of `reward`, `accuracy`, `pass@K` and `majority`."""
    length: float
    truncated: float
    unscored: int
    reward_errors: int
    statuses: dict[str, float]
    """The share of episodes that ended in each way."""
    mean_turns: float
    ar_ness: dict[str, float] = field(default_factory=dict)
    """`local@K` and `global@K`, of a diffusion model that unmasks one token a step."""
    episodes: list[Episode] = field(default_factory=list, repr=False, compare=False)
    sets: dict[str, "Evaluation"] = field(default_factory=dict)
    """With several named sets, each one's own result. The figures above then pool their tasks."""

    def to_dict(self) -> dict[str, Any]:
        """The figures, without the episodes."""
        figures = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "episodes"}
        figures["sets"] = {name: each.to_dict() for name, each in self.sets.items()}
        absent = [
            name
            for name in ("accuracy", "pass_at_k", "majority", "ar_ness", "sets")
            if figures[name] in (None, {})
        ]
        return {name: value for name, value in figures.items() if name not in absent}


async def roll_out_set(tasks: Sequence[Task], roller: Roller, samples: int, context: Context) -> list[Group]:
    groups = [Group(id=number, task=task) for number, task in enumerate(tasks)]
    size = max(1, EPISODES_AT_ONCE // samples)
    for start in range(0, len(groups), size):
        some = groups[start : start + size]
        await roller.fill(some, [samples] * len(some), context)
    await roller.engine.release()
    episodes = [episode for group in groups for episode in group.episodes]
    settle_verdicts(episodes)
    require_scores(episodes, "of the evaluation")
    for episode in episodes:
        episode.trained = False
    return groups


def measure(groups: Sequence[Group], vote: Callable[[Episode], str | None]) -> Evaluation:
    samples = len(groups[0].episodes)
    judged = [some for group in groups if (some := [e for e in group.scored if e.correct is not None])]
    per_task = {
        "reward": [value for g in groups if (value := mean(e.reward for e in g.episodes)) is not None]
    }
    ks = sorted({2**power for power in range(samples.bit_length())} | {samples}) if judged else []
    for k in ks:
        per_task[f"pass@{k}"] = [pass_at(k, len(some), sum(bool(e.correct) for e in some)) for some in judged]
    if judged:
        per_task["accuracy"] = per_task["pass@1"]
    if judged and samples > 1:
        per_task["majority"] = [majority(some, vote) for some in judged]
    means = {name: statistics.fmean(values) for name, values in per_task.items()}
    episodes = [episode for group in groups for episode in group.episodes]
    summary = summarize(episodes)
    return Evaluation(
        reward=means["reward"],
        tasks=len(groups),
        samples=samples,
        accuracy=means.get("accuracy"),
        pass_at_k={k: means[f"pass@{k}"] for k in ks},
        majority=means.get("majority"),
        intervals={name: found for name, values in per_task.items() if (found := interval(values))},
        episodes=episodes,
        statuses=statuses(episodes),
        ar_ness=ar_ness(turn for episode in episodes for turn in episode.turns),
        mean_turns=statistics.fmean(len(episode.turns) for episode in episodes),
        **{name: summary[name] for name in ("rewards", "length", "truncated", "unscored", "reward_errors")},
    )


def pass_at(k: int, count: int, correct: int) -> float:
    """The chance that `k` of `count` replies include a correct one (Chen et al. 2021)."""
    k = min(k, count)
    return 1 - math.comb(count - correct, k) / math.comb(count, k)


def majority(episodes: Sequence[Episode], vote: Callable[[Episode], str | None]) -> float:
    """Whether the commonest answer is correct. Tied answers share the task."""
    votes: dict[str, list[bool]] = defaultdict(list)
    for episode in episodes:
        if (answer := vote(episode)) is not None:
            votes[answer].append(bool(episode.correct))
    most = max(map(len, votes.values()), default=0)
    return mean(statistics.fmean(each) for each in votes.values() if len(each) == most) or 0.0


def interval(values: Sequence[float]) -> Interval | None:
    """Over tasks, since one task's replies are not independent: Wilson's for 0s and 1s, else normal."""
    count, centre = len(values), statistics.fmean(values)
    if set(values) <= {0, 1}:
        spread = _Z * math.sqrt(centre * (1 - centre) / count + (_Z / count) ** 2 / 4)
        centre, spread = (each / (1 + _Z**2 / count) for each in (centre + _Z**2 / count / 2, spread))
    elif count > 1:
        spread = _Z * statistics.stdev(values) / math.sqrt(count)
    else:
        return None
    low, high = centre - spread, centre + spread
    return (max(low, 0.0), min(high, 1.0)) if all(0 <= value <= 1 for value in values) else (low, high)
