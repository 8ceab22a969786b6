"""vLLM's side of generation.py, for the Python that has vLLM. It needs no rollick."""

import json
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    from vllm import LLM, SamplingParams

    folder = Path(sys.argv[1])
    job = json.loads((folder / "job.json").read_text())
    engine = LLM(job["model"], max_model_len=1024, enable_prefix_caching=True, **job["options"])
    # Without log-probs or text, which rollick's side does produce.
    sampling = SamplingParams(n=job["samples"], max_tokens=job["tokens"], temperature=1, detokenize=False)
    steps = []
    for batch in job["batches"]:
        started = time.perf_counter()
        outputs = engine.generate([{"prompt_token_ids": ids} for ids in batch], sampling, use_tqdm=False)
        tokens = sum(len(reply.token_ids) for each in outputs for reply in each.outputs)
        steps.append({"seconds": time.perf_counter() - started, "tokens": tokens})
    (folder / "result.json").write_text(json.dumps(steps))
