"""The workloads, and measuring one side of a comparison in a process of its own."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

DATA = Path(os.environ.get("ROLLICK_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORKLOADS = {"reasoning": ("gsm8k_train_2000.jsonl", 128), "long-prompt": ("xquad.en.json", 32)}
PROMPTS, SAMPLES = 8, 8
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}

Figures = dict[str, float]


def has_data(name: str) -> bool:
    if not (found := (DATA / name).exists()):
        print(f"Skipped: there is no {DATA / name}. Set ROLLICK_DATA to the folder that holds it.")
    return found


def rows(workload: str, count: int) -> list[dict[str, Any]]:
    text = (DATA / WORKLOADS[workload][0]).read_text(encoding="utf-8")
    if workload == "reasoning":
        prompts = [json.loads(line)["question"] for line in text.splitlines()]
    else:  # One question a passage, so that no two groups share one.
        passages = [each for article in json.loads(text)["data"] for each in article["paragraphs"]]
        prompts = [f"{each['context']}\n\n{each['qas'][0]['question']}" for each in passages]
    return [{"prompt": [{"role": "user", "content": prompt}]} for prompt in prompts[:count]]


def alternating(completions: list[Any], **_: Any) -> list[float]:
    """Gives every reply an advantage, so that neither side can skip one."""
    return [float(index % 2) for index in range(len(completions))]


def in_child(
    command: Sequence[str], job: Mapping[str, Any], environment: Mapping[str, str] | None = None
) -> tuple[Any, float]:
    """Gives the command a folder with job.json. Returns its result.json, and its processes' peak GB."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        Path(folder, "job.json").write_text(json.dumps(job))
        options = {"env": {**os.environ, **(environment or {})}, "stdout": log, "stderr": subprocess.STDOUT}
        child, peak = psutil.Popen([*command, folder], **options), 0
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [child, *child.children(True)]))
            time.sleep(0.5)
        if not (result := Path(folder, "result.json")).exists():
            raise RuntimeError(
                f"{command} ended with {child.returncode}:\n{Path(log.name).read_text()[-3000:]}"
            )
        return json.loads(result.read_text()), peak / 1e9


def own_child(script: str) -> list[str]:
    return [sys.executable, script, "--child"]


def serve(work: Any) -> None:
    """If this process is such a child, calls `work` with its job and a run folder, and exits."""
    if sys.argv[1:2] == ["--child"]:
        folder = Path(sys.argv[2])
        result = work(**json.loads((folder / "job.json").read_text()), out=str(folder / "run"))
        (folder / "result.json").write_text(json.dumps(result))
        sys.exit()


def after_first(steps: Sequence[Figures]) -> Figures:
    means = {key: statistics.fmean(step[key] for step in steps[1:]) for key in steps[0]}
    return {**means, "first": steps[0]["seconds"]}


def heading(*columns: str) -> None:
    print()
    row(columns)
    print("|" + "---|" * len(columns))


def row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(f"{each:.1f}" if type(each) is float else str(each) for each in cells) + " |")
    sys.stdout.flush()
