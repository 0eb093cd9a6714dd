"""llm-compressor at its defaults, for run.py: peer.py MODEL TOKENS OUTPUT RECIPE SCHEME GROUP_SIZE DTYPE."""

import json
import resource
import sys
import time
from importlib.metadata import version
from pathlib import Path

import tokenizers
import torch
import transformers
from compressed_tensors.quantization import preset_name_to_scheme
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier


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
    modifier = QuantizationModifier if method == "rtn" else GPTQModifier
    recipe = modifier(config_groups={"linears": scheme}, ignore=["lm_head"])
    oneshot(
        model=model, processor=unused, dataset=None if method == "rtn" else loader, recipe=recipe, output_dir=output
    )
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"\n{json.dumps({'version': version('llmcompressor'), 'seconds': seconds, 'peak_host_bytes': peak})}")


if __name__ == "__main__":
    main(*sys.argv[1:])
