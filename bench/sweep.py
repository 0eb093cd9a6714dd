#!/usr/bin/env python3
"""Time every command, recipe and reader through the command line, on a small input and on one ten times as large.

    bench/sweep.py MODEL_FOLDER TEXT_FILE [--only REGEX]

The model must be able to write text. Readers are timed with a tiny model, so that reading takes the time.
Needs GNU time, torch and safetensors for PyTorch's files, and pyarrow and a build with Arrow for Parquet.
"""

import argparse
import gzip
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
MEGABYTE = 10**6
SCALES = (1, 10)
RECIPES = [
    "--recipe default",
    "--recipe classic",
    "--recipe best",
    "--target-bits 3.5",
    "--scheme w8a8",
    "--scheme fp8",
    "--scheme w4a8",
    "--scheme w8a8 --activations tensor",
    "--sparsity 2:4",
    "--sparsity 0.5",
    "--calibration self",
]
Words = list[Any]
Case = Callable[[int], Words]


class Sweep:
    def __init__(self, programs: Path, model: Path, text: Path, work: Path) -> None:
        self.programs, self.model, self.text, self.work = programs, model, text, work
        self.output = work / "output"

    def time(self, words: Words) -> tuple[float, int]:
        """Seconds, and the peak of memory in MiB."""
        shutil.rmtree(self.output, ignore_errors=True)
        log, peak = self.work / "log", self.work / "peak"
        start = time.perf_counter()
        with log.open("w") as sink:
            # A child of this process would start with its peak.
            command = ["time", "-f", "%M", "-o", peak, self.programs / "gptq-dist", *words]
            code = subprocess.call([str(word) for word in command], stdout=sink, stderr=sink)
        if code != 0:
            sys.exit(f"{' '.join(map(str, words))} exited with {code}:\n{log.read_text()[-2000:]}")
        return time.perf_counter() - start, int(peak.read_text()) // 1024

    def random_model(self, name: str, **changes: int) -> Path:
        folder = self.work / name
        if not folder.exists():
            config = json.loads((HERE / "shapes" / "small.json").read_text())
            config["vocab_size"] = json.loads((self.model / "config.json").read_text())["vocab_size"]
            (self.work / "config.json").write_text(json.dumps(config | changes))
            subprocess.run([self.programs / "gptq-dist-random-model", self.work / "config.json", folder], check=True)
            shutil.copy(self.model / "tokenizer.json", folder)
            template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
            (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
        return folder

    def deep_model(self, scale: int) -> Path:
        return self.random_model(f"deep-{scale}", num_hidden_layers=4 * scale, hidden_size=1536, intermediate_size=4096)

    def quantized(self, model: Path) -> Path:
        folder = self.work / f"{model.name}-gptq"
        self.time(["quantize", model, "--recipe", "rtn", "-o", folder])
        return folder

    @cached_property
    def lines(self) -> list[str]:
        return [line for line in self.text.read_text().splitlines() if line.strip()]

    def corpus(self, name: str, scale: int) -> Path:
        """About 20 MB for each step of the scale."""
        chance = random.Random(0)
        count = 20 * MEGABYTE * scale * len(self.lines) // sum(map(len, self.lines))
        texts = chance.choices(self.lines, k=count)
        path = self.work / name
        records: list[dict[str, Any]] = [
            {"messages": [{"role": "user", "content": text}]} if "chat" in name else {"text": text} for text in texts
        ]
        if name.endswith(".parquet"):
            import pyarrow.parquet

            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path, row_group_size=10_000)
        elif name.endswith(".json"):
            path.write_text(json.dumps(records))
        else:
            content = "\n".join(texts if name.endswith(".txt") else map(json.dumps, records)).encode()
            path.write_bytes(gzip.compress(content, 1) if name.endswith(".gz") else content)
        return path

    def recipe(self, options: str, scale: int) -> Words:
        source = [] if "--calibration" in options else ["--calibration", self.text]
        amount = ["--samples", 2 * scale, "--seq-len", 512]
        return ["quantize", self.model, "-o", self.output, *source, *amount, *options.split()]

    def text_reader(self, name: str, scale: int) -> Words:
        tiny = self.random_model("tiny", num_hidden_layers=1, hidden_size=128, intermediate_size=128)
        return ["quantize", tiny, "-o", self.output, "--samples", 16, "--calibration", self.corpus(name, scale)]

    def weight_reader(self, pickled: bool, scale: int) -> Words:
        model = self.deep_model(scale)
        if pickled:
            import safetensors.torch
            import torch

            source, model = model, self.work / f"pickled-{scale}"
            shutil.copytree(source, model, ignore=shutil.ignore_patterns("*.safetensors"))
            torch.save(safetensors.torch.load_file(source / "model.safetensors"), model / "pytorch_model.bin")
        return ["quantize", model, "-o", self.output, "--recipe", "rtn"]

    def scoring(self, options: Words, scale: int) -> Words:
        return [
            "eval",
            self.quantized(self.model),
            "--text",
            self.text,
            "--seq-len",
            512,
            "--windows",
            2 * scale,
            *options,
        ]

    def cases(self) -> Iterator[tuple[str, Case]]:
        for options in RECIPES:
            yield f"quantize {options}", partial(self.recipe, options)
        for name in ("a.txt", "a.jsonl", "a.jsonl.gz", "a.json", "chat.jsonl", "a.parquet"):
            yield f"read {name}", partial(self.text_reader, name)
        yield "rtn from safetensors", partial(self.weight_reader, False)
        yield "rtn from pytorch_model.bin", partial(self.weight_reader, True)
        yield "eval", partial(self.scoring, [])
        yield "eval --reference", partial(self.scoring, ["--reference", self.model])
        yield "generate", lambda scale: ["generate", self.quantized(self.model), "--benchmark", 100 * scale]
        yield "export", lambda scale: ["export", self.quantized(self.deep_model(scale)), "-o", self.output]
        yield "status", lambda scale: ["status", self.quantized(self.deep_model(scale))]
        yield "quantize --dry-run", lambda scale: ["quantize", self.deep_model(scale), "--dry-run"]


def main(work: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--only", default="", help="the cases whose names match")
    parser.add_argument("--programs", type=Path, default=HERE.parent / "build")
    args = parser.parse_args()
    sweep = Sweep(args.programs, args.model, args.text, work)
    version = subprocess.check_output([args.programs / "gptq-dist", "--version"], text=True)
    print(f"{'':<44}{'small':>18}{'ten times':>18}")
    for name, case in sweep.cases():
        if re.search(args.only, name) and ("parquet" not in name or "Parquet" in version):
            results = (sweep.time(case(scale)) for scale in SCALES)
            print(f"{name:<44}" + "".join(f"{seconds:>7.2f} s{peak:>5} MiB" for seconds, peak in results), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="gptq-dist-sweep-") as folder:
        main(Path(folder))
