"""An episode as a line of the run folder."""

from collections.abc import Mapping
from typing import Any

from rollick.records import Call, Episode


def episode_record(
    episode: Episode, step: int, trained: Mapping[int, list[bool]] | None = None
) -> dict[str, Any]:
    """`trained` says of turns, by their `id`, which tokens the update trained on."""
    turns = []
    history: list[int] = []
    for turn in episode.turns:
        extends = bool(history) and turn.prompt_ids[: len(history)] == history
        context = (
            {"added_ids": turn.prompt_ids[len(history) :]} if extends else {"prompt_ids": turn.prompt_ids}
        )
        mask = (trained or {}).get(id(turn), [])
        turns.append(
            {
                "role": turn.role,
                "origin": turn.origin,
                **context,
                "output_ids": turn.output_ids,
                "logprobs": turn.logprobs,
                "versions": turn.versions,
                "finish": turn.finish,
                "text": turn.text,
                "trained": any(mask) if len(set(mask)) < 2 else list(map(int, mask)),
                **({"pictures": [each.name for each in seen]} if (seen := turn.pictures) else {}),
                **({"tail_ids": turn.tail_ids, "revealed": turn.revealed} if turn.revealed else {}),
                **({} if turn.advantages is None else {"advantages": list(turn.advantages)}),
                **({"calls": [_call_record(call) for call in turn.calls]} if turn.calls else {}),
                **({} if turn.observation is None else {"observation": turn.observation}),
                **({} if turn.reward is None else {"reward": turn.reward}),
                **({"invalid": True} if turn.invalid else {}),
            }
        )
        history = turn.prompt_ids + turn.output_ids
    optional: dict[str, Any] = {"errors": episode.errors, "metrics": episode.metrics, "info": episode.info}
    optional |= {"opening": episode.opening, "final": episode.final}
    optional["role_rewards"] = {role: own.reward for role, own in episode.roles.items()}
    return {
        "id": episode.id,
        "step": step,
        "task_id": episode.task.id,
        "group": episode.group,
        "prompt": episode.task.prompt,
        "answer": episode.task.answer,
        "reward": episode.reward,
        "rewards": episode.rewards,
        "correct": episode.correct,
        "advantage": episode.advantage,
        "trained": episode.trained,
        "status": episode.status,
        **{key: value for key, value in optional.items() if value},
        "turns": turns,
    }


def _call_record(call: Call) -> dict[str, Any]:
    return {"name": call.name, "arguments": call.arguments, "result": call.result, "failed": call.failed}


def with_prompt_ids(record: dict[str, Any]) -> dict[str, Any]:
    """Gives every turn of a stored episode its whole `prompt_ids` again."""
    history: list[int] = []
    for turn in record["turns"]:
        if "added_ids" in turn:
            turn["prompt_ids"] = history + turn["added_ids"]
        history = turn["prompt_ids"] + turn["output_ids"]
    return record
