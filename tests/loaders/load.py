"""Runs folders in one loader, for check.py: load.py LOADER FOLDER...

Into each goes LOADER.pt, with what the model computed or with the loader's error. transformers also runs the model
card's code, into card.pt.
"""

import importlib
import json
import multiprocessing
import os
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

os.environ.update(HF_HUB_OFFLINE="1", VLLM_ENABLE_V1_MULTIPROCESSING="0")

import torch
import transformers

PROMPT = [3 + 37 * position**2 % 490 for position in range(48)]


def class_name(folder: Path) -> str:
    return str(json.loads((folder / "config.json").read_text())["architectures"][0])


def writes_text(folder: Path) -> bool:
    return not class_name(folder).endswith(("Classification", "Model")) or "LMHead" in class_name(folder)


def outputs_of(model: Any, folder: Path) -> torch.Tensor:
    """Log-probabilities of each token of the prompt but the first; or else the scores or the last token's state."""
    with torch.no_grad():
        values = model(torch.tensor([PROMPT]))[0][0].float()
    return values[:-1].log_softmax(-1) if writes_text(folder) else values.reshape(-1, values.shape[-1])[-1]


def in_transformers(folder: Path, **options: Any) -> torch.Tensor:
    kind = getattr(transformers, class_name(folder))
    return outputs_of(kind.from_pretrained(folder, device_map="cpu", **options), folder)


def by_the_card(folder: Path) -> torch.Tensor:
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    names: dict[str, Any] = {}
    # What the code patches is put back, or it would help the next folder too.
    with ExitStack() as patches:
        for module, name in re.findall(r"^(\S+)\.(\w+) = ", code, re.MULTILINE):
            target = f"{module.replace('modeling_falcon', 'transformers.models.falcon.modeling_falcon')}.{name}"
            patches.enter_context(patch(target, resolve_name(target)))
        exec(code.replace("PATH", str(folder)).replace('"cuda"', '"cpu"'), names)
    return outputs_of(names["model"], folder)


def in_vllm(folder: Path) -> torch.Tensor:
    import vllm

    engine = vllm.LLM(
        str(folder),
        runner="generate" if writes_text(folder) else "pooling",
        dtype="bfloat16",
        max_model_len=64,
        max_num_seqs=1,
        max_logprobs=-1,
        kv_cache_memory_bytes=2**27,
        gpu_memory_utilization=0.05,
        distributed_executor_backend="uni",
        enforce_eager=True,
        skip_mm_profiling=True,
    )
    prompt = {"prompt_token_ids": PROMPT}
    if writes_text(folder):
        (answer,) = engine.generate(prompt, vllm.SamplingParams(max_tokens=1, prompt_logprobs=-1, detokenize=False))
        return torch.tensor(
            [[place[token].logprob for token in range(len(place))] for place in answer.prompt_logprobs[1:]]
        )
    task = "classify" if class_name(folder).endswith("Classification") else "embed"
    (answer,) = engine.encode(prompt, vllm.PoolingParams(use_activation=False), pooling_task=task)
    return answer.outputs.data.float()


def record(loader: str, run: Callable[[Path], torch.Tensor], folder: Path) -> None:
    print(f"== {loader}: {folder}", flush=True)
    try:
        torch.save(run(folder), folder / f"{loader}.pt")
    except Exception as error:
        traceback.print_exc()
        torch.save(f"{type(error).__name__}: {' '.join(str(error).split())}", folder / f"{loader}.pt")


def main(loader: str, *folders: str) -> None:
    for folder in map(Path, folders):
        if loader == "transformers":
            record("transformers", in_transformers, folder)
            record("card", by_the_card, folder)
            continue
        # vLLM keeps global state, so each engine has a process of its own. The slow imports come before.
        for module in ("vllm.entrypoints.llm", "vllm.v1.worker.cpu_worker"):
            importlib.import_module(module)
        torch.save("the process died", folder / "vllm.pt")
        process = multiprocessing.get_context("fork").Process(target=record, args=("vllm", in_vllm, folder))
        process.start()
        process.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
