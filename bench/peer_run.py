#!/usr/bin/env python3
"""Score or continue a text with transformers, to check and time `eval` and `generate`. Prints one JSON object.

bench/peer_run.py gptq MODEL wiki.test.raw --count 4
bench/peer_run.py generate MODEL "Once upon a time" --count 128
"""

import argparse
import json
import math
import resource
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

STRIDE = 512


def joined_wikitext(path: str) -> str:
    """The rows that the `datasets` library makes of the file, joined as in the GPTQ paper."""
    with Path(path).open(encoding="utf-8", newline="\n") as lines:
        return "\n\n".join(line if line.strip() else "" for line in lines)


def perplexity(model: Any, ids: torch.Tensor, stride: int | None, count: int) -> dict[str, Any]:
    length = min(2048, model.config.max_position_embeddings)
    total, tokens, done = 0.0, 0, 0
    for start in range(0, ids.shape[1] - length + 1, stride or length)[:count]:
        window = ids[:, start : start + length]
        labels = window.clone()
        labels[:, : max(done - start, 1)] = -100
        scored = int((labels >= 0).sum())
        total += scored * float(model(window, labels=labels, use_cache=False).loss)
        tokens, done = tokens + scored, start + length
    return {"perplexity": math.exp(total / tokens), "tokens": tokens}


def generate(model: Any, ids: torch.Tensor, count: int) -> dict[str, Any]:
    cache, written, seconds = None, [], []
    for _ in range(count):
        start = time.perf_counter()
        output = model(ids, past_key_values=cache, use_cache=True)
        cache, ids = output.past_key_values, output.logits[:, -1:].argmax(-1)
        written.append(int(ids))
        seconds.append(time.perf_counter() - start)
    return {"token_ids": written, "ms_per_token": 1000 * statistics.median(seconds[1:])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["gptq", "strided", "generate"])
    parser.add_argument("model", type=Path)
    parser.add_argument("text", help="WikiText's raw file, or a prompt")
    parser.add_argument("--count", type=int, required=True, help="of windows or of tokens")
    parser.add_argument("--dtype", default="float32")
    args = parser.parse_args()
    start = time.perf_counter()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=getattr(torch, args.dtype), device_map=device)
    text = args.text if args.job == "generate" else joined_wikitext(args.text)
    ids = AutoTokenizer.from_pretrained(args.model)(text, return_tensors="pt").input_ids.to(model.device)
    with torch.inference_mode():
        if args.job == "generate":
            result = generate(model, ids, args.count)
        else:
            result = perplexity(model, ids, STRIDE if args.job == "strided" else None, args.count)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps(result | {"seconds": time.perf_counter() - start, "peak_host_bytes": peak}))


if __name__ == "__main__":
    main()
