"""Turns a quantized folder into one of float32 weights, by the formats' definitions and with no loader's help."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]

# Families whose experts transformers does not read one by one.
ONLY_STACKED = ("granitemoe", "gemma4", "qwen3_vl_moe")


def codes_of(words: torch.Tensor, bits: int) -> torch.Tensor:
    """Each row of `words` is a little-endian stream of codes."""
    stream = (words[..., None] >> torch.arange(32)) & 1
    return (stream.reshape(len(words), -1, bits) << torch.arange(bits)).sum(-1)


def from_gptq(parts: Tensors) -> torch.Tensor:
    groups = parts["g_idx"].long()
    bits = 32 * len(parts["qweight"]) // len(groups)
    zeros = (codes_of(parts["qzeros"], bits) + 1) % 2**bits
    return (codes_of(parts["qweight"].T, bits) - zeros[groups].T) * parts["scales"].float()[groups].T


def from_compressed_tensors(parts: Tensors) -> torch.Tensor:
    scales = parts["weight_scale"].float()
    zeros = parts.get("weight_zero_point", torch.zeros_like(scales))
    if "weight_packed" in parts:
        bits = 32 * parts["weight_packed"].shape[1] // int(parts["weight_shape"][1])
        codes = codes_of(parts["weight_packed"], bits) - 2 ** (bits - 1)
        if "weight_zero_point" in parts:
            zeros = codes_of(zeros.T, bits).T - 2 ** (bits - 1)
    else:
        codes = parts["weight"].float()
    plain = torch.arange(codes.shape[1]) // (codes.shape[1] // scales.shape[1])
    groups = parts.get("weight_g_idx", plain).long()
    return (codes - zeros[:, groups]) * scales[:, groups]


def stack_experts(tensors: Tensors) -> None:
    ending = ".0.down_proj.weight"
    for module in [name.removesuffix(ending) for name in tensors if name.endswith(f"experts{ending}")]:
        count = sum(name.startswith(module) and name.endswith("down_proj.weight") for name in tensors)
        gate, up, down = (
            torch.stack([tensors.pop(f"{module}.{expert}.{part}_proj.weight") for expert in range(count)])
            for part in ("gate", "up", "down")
        )
        tensors |= {f"{module}.gate_up_proj": torch.cat([gate, up], 1), f"{module}.down_proj": down}


def unpack(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    is_gptq = config.pop("quantization_config")["quant_method"] == "gptq"
    tensors = load_file(folder / "model.safetensors")
    ending = ".scales" if is_gptq else ".weight_scale"
    for module in [name.removesuffix(ending) for name in tensors if name.endswith(ending)]:
        names = [name for name in tensors if name.startswith(f"{module}.") and not name.endswith(".bias")]
        parts = {name.removeprefix(f"{module}."): tensors.pop(name) for name in names}
        weight = from_gptq(parts) if is_gptq else from_compressed_tensors(parts)
        tensors[f"{module}.weight"] = weight.T if config["model_type"] == "gpt2" else weight
    if config["model_type"].startswith(ONLY_STACKED):
        stack_experts(tensors)
        config.pop("experts_implementation", None)
    target.mkdir()
    save_file({name: tensor.float().contiguous() for name, tensor in tensors.items()}, target / "model.safetensors")
    (target / "config.json").write_text(json.dumps(config))
