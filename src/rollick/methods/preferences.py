"""Tasks that come with a `chosen` and a `rejected` reply."""

from collections.abc import Sequence
from dataclasses import dataclass

from rollick.context import Context
from rollick.data.messages import text_of
from rollick.data.rows import fold
from rollick.errors import UsageError
from rollick.methods.base import Source
from rollick.records import Episode, Group, Task, Turn


def pair_of(task: Task) -> list[str]:
    """Each of the two is a text, or messages that end with it."""
    columns, replies = {fold(name): value for name, value in task.columns.items()}, []
    for name in ("chosen", "rejected"):
        value = columns.get(name)
        if (
            isinstance(value, list)
            and value
            and isinstance(value[-1], dict)
            and value[-1].get("role") == "assistant"
        ):
            value = text_of(value[-1])
        if not isinstance(value, str) or not value.strip():
            raise UsageError(
                f"Task {task.id} has no '{name}' reply. Give a text, or messages that end with one."
            )
        replies.append(value)
    if task.prompt[-1]["content"] in replies:
        raise UsageError(
            f"The prompt of task {task.id} is one of its replies. Give the prompt a column of its own."
        )
    return replies


def _label(group: Group) -> None:
    for episode, is_chosen in zip(group.episodes, (True, False), strict=True):
        episode.reward, episode.correct = float(is_chosen), is_chosen


@dataclass(frozen=True)
class PreferencePairs:
    """The next `prompts_per_step` tasks, each with its chosen and its rejected reply in place of rollouts."""

    origin = "expert"

    async def __call__(self, source: Source, context: Context) -> list[Group]:
        groups = source.draw(context.prompts_per_step)
        for texts in zip(*(pair_of(group.task) for group in groups), strict=True):
            await source.experts(groups, texts)
        for group in groups:
            _label(group)
        return groups

    def check(self, context: Context) -> None:
        for task in context.tasks:
            for reply in pair_of(task):
                if (
                    len(context.conversation([*task.prompt, {"role": "assistant", "content": reply}]))
                    > context.window
                ):
                    raise UsageError(
                        f"Task {task.id} with a reply is longer than the context of {context.window} tokens."
                    )


@dataclass(frozen=True)
class ScoredPairs(PreferencePairs):
    """For a reward model: each reply is one token, whose value is read after the whole conversation."""

    async def __call__(self, source: Source, context: Context) -> list[Group]:
        groups = source.draw(context.prompts_per_step)
        for group in groups:
            self._fill(group, context)
        return groups

    def assess(self, tasks: Sequence[Task], context: Context) -> list[Group]:
        """A task is solved if its chosen reply scores higher. Its reward is the margin."""
        groups = [Group(id=number, task=task) for number, task in enumerate(tasks)]
        for group in groups:
            self._fill(group, context)
        scores = iter(context.score([each.turns[0] for group in groups for each in group.episodes]))
        for group in groups:
            chosen, rejected = (float(next(scores)["logprob"][0]) for _ in group.episodes)
            first = group.episodes[0]
            first.reward, first.correct, first.trained = chosen - rejected, chosen > rejected, False
            del group.episodes[1]
        return groups

    def _fill(self, group: Group, context: Context) -> None:
        for sample, reply in enumerate(pair_of(group.task)):
            ids = context.conversation([*group.task.prompt, {"role": "assistant", "content": reply}])
            turn = Turn(prompt_ids=ids, output_ids=[0], text=reply, origin="expert")
            group.episodes.append(Episode(task=group.task, turns=[turn], group=group.id, sample=sample))
        _label(group)
