"""A run folder of format 1 opens and resumes in every release.

`format-1/` is never made again. It has a tiny model, its tasks, and in `run/` an SFT stage and two steps
of a method that keeps state. `unbroken.json` has the steps of the same run, had it gone on to four.
"""

import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch
import transformers

import rollick
from rollick.cli import main
from rollick.viewer import catalogue, episodes


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "project"))
    return rollick.Run("run")


def test_it_opens_whole(run):
    assert run.info["format"] == 1 and run.config["method"] == "mopps"
    assert [each["step"] for each in run.metrics] == [1, 2]
    assert [each["step"] for each in run.evals] == [0, 1, 2]
    assert len(list(run.episodes())) == 16 and len(list(run.episodes(kind="eval"))) == 9
    assert len(rollick.Run("run/stages/warm-up").metrics) == 1


def test_a_checkpoint_has_the_weights_that_wrote_the_next_step(run):
    model = transformers.AutoModelForCausalLM.from_pretrained(run.export("exported", step=1))
    for episode in run.episodes(2):
        (stored,) = episode["turns"]
        turn = rollick.Turn(prompt_ids=stored["prompt_ids"], output_ids=stored["output_ids"])
        with torch.no_grad():
            assert tiny.plain_logprobs(model, turn).tolist() == pytest.approx(stored["logprobs"], abs=1e-4)


def test_the_viewer_shows_it(run):
    assert len(catalogue.overview(run)["curves"]["reward"]) == 2
    (row, *_) = episodes.find(run, episodes.Search())["rows"]
    shown = episodes.group(run, "train", row["step"], row["offset"])["episodes"]
    assert len(shown) == 4 and all(each["turns"][0]["context"].startswith("<s>u:task") for each in shown)


def test_it_can_be_evaluated(run):
    assert rollick.evaluate("run").reward == pytest.approx(run.evals[-1]["reward"])


def test_it_resumes_as_if_it_had_never_stopped(run):
    before = run.metrics
    assert main(["train", "--resume", "--out", "run", "--steps", "4"]) == 0
    assert run.metrics[:2] == before
    for record, expected in zip(run.metrics, json.loads(Path("unbroken.json").read_text()), strict=True):
        assert {key: record[key] for key in expected} == pytest.approx(expected, rel=1e-3, abs=1e-6)
