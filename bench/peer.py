"""llm-compressor at its defaults, for run.py: peer.py MODEL TOKENS OUTPUT RECIPE SCHEME GROUP_SIZE DTYPE."""

import json
import resource
import statistics
import sys
import time
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from compressed_tensors.quantization import preset_name_to_scheme
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier


def watch_layers(model: Any) -> dict[int, tuple[float, str]]:
    """Fills as the job runs: when each layer first got real tokens, and on which kind of device."""
    starts: dict[int, tuple[float, str]] = {}
    layers = [module for module in model.modules() if type(module).__name__ in model._no_split_modules]

    def note(layer: Any, args: Any, keywords: Any) -> None:
        states = args[0] if args else keywords["hidden_states"]
        if type(states) is torch.Tensor and not states.is_meta and layers.index(layer) not in starts:
            if states.is_cuda:
                torch.cuda.synchronize()
            starts[layers.index(layer)] = time.perf_counter(), states.device.type

    for layer in layers:
        layer.register_forward_pre_hook(note, with_kwargs=True)
    return starts


def main(folder: str, tokens: str, output: str, method: str, preset: str, group_size: str, dtype: str) -> None:
    scheme = preset_name_to_scheme(preset, ["Linear"])
    if int(group_size) > 0:
        scheme.weights.group_size = int(group_size)
    samples = [torch.tensor([json.loads(line)["input_ids"]]) for line in Path(tokens).read_text().splitlines()]
    loader = torch.utils.data.DataLoader(
        samples, batch_size=None, collate_fn=lambda ids: {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    )
    # It insists on a tokenizer, which a model of random weights lacks and ready tokens do not need.
    unused = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(tokenizers.models.BPE()))

    start = time.perf_counter()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    starts = watch_layers(model)
    modifier = QuantizationModifier if method == "rtn" else GPTQModifier
    recipe = modifier(config_groups={"linears": scheme}, ignore=["lm_head"])
    oneshot(
        model=model, processor=unused, dataset=None if method == "rtn" else loader, recipe=recipe, output_dir=output
    )
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    result: dict[str, Any] = {"version": version("llmcompressor"), "seconds": seconds, "peak_host_bytes": peak}
    if len(starts) >= 3:
        times = [starts[layer][0] for layer in sorted(starts)[1:]]
        middle = statistics.median(later - earlier for earlier, later in pairwise(times))
        result |= {"middle_layer_seconds": middle, "device": starts[1][1]}
    print(f"\n{json.dumps(result)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
