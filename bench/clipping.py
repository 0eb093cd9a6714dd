#!/usr/bin/env python3
"""Compare ways to weigh the clipping of weights, by the linears' output error after a GPTQ sweep at 4 bits.

bench/clipping.py MODEL TOKENS.jsonl
"""

import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

Loss = Callable[[Tensor], Tensor]


def rounded(weights: Tensor, scales: Tensor) -> Tensor:
    return (weights / scales).round().clamp(-8, 7) * scales


def best_scales(weights: Tensor, loss: Loss) -> Tensor:
    candidates = torch.stack([weights.abs().amax(1) / 7.5 * share for share in torch.linspace(0.4, 1.07, 24)])
    losses = torch.stack([loss(weights - rounded(weights, scales[:, None])) for scales in candidates])
    return candidates.gather(0, losses.argmin(0, keepdim=True))[0]


def error_after_sweep(weights: Tensor, scales: Tensor, factor: Tensor) -> float:
    errors = torch.zeros_like(weights)
    for j in reversed(range(len(factor))):
        errors[:, j] = weights[:, j] - rounded(weights[:, j] + errors @ factor[:, j] / factor[j, j], scales)
    return float((errors @ factor).square().sum())


def errors_of(weights: Tensor, hessian: Tensor) -> dict[str, float]:
    order = hessian.diag().argsort()
    weights, hessian = weights[:, order], hessian[order][:, order]
    hessian = hessian + torch.diag(0.1 * (hessian.diag() + 0.01 * hessian.diag().median()))
    factor = torch.linalg.cholesky(hessian)
    values, vectors = torch.linalg.eigh(hessian)
    losses: dict[str, Loss] = {
        "unweighted": lambda lost: lost.square().sum(1),
        "eigenvalues": lambda lost: (lost @ vectors).square() @ values,
        "pivots": lambda lost: lost.square() @ factor.diag().square(),
    }
    return {name: error_after_sweep(weights, best_scales(weights, loss), factor) for name, loss in losses.items()}


def main(folder: str, tokens: str) -> None:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).base_model
    found: list[dict[str, float]] = []
    for module in model.layers[::6].modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(
                lambda linear, x: found.append(errors_of(linear.weight, x[0].flatten(0, 1).T @ x[0].flatten(0, 1)))
            )
    model(torch.tensor([json.loads(line)["input_ids"] for line in Path(tokens).read_text().splitlines()]))
    for name in found[0]:
        ratio = statistics.geometric_mean(errors[name] / errors["unweighted"] for errors in found)
        print(f"{name:<12}{ratio:.3f} of the unweighted error, over {len(found)} linears")


if __name__ == "__main__":
    with torch.inference_mode():
        main(*sys.argv[1:])
