#!/usr/bin/env python3
"""Load every family's default output, and each option's, in transformers and in vLLM, and by the model card's code.

Each must compute what the unpacked weights do or raise an error, and report.json must have said which. Where gptq-dist
refuses a job, some loader must really get it wrong. Prints the table of docs/loaders.md.
Run it with a Python that has tests/loaders/requirements.txt.
"""

import argparse
import copy
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tokenizers
import torch
import transformers
from cases import CASES, MODELS, Case
from load import in_transformers, writes_text
from safetensors.torch import load_file, save_file
from unpack import unpack

HERE = Path(__file__).resolve().parent
# Rounding to bfloat16 stays below these, and a weight that is misread goes far above.
MOST_KL = 0.001
MOST_RELATIVE_ERROR = 0.05
SLACK_FOR_ROUNDED_ACTIVATIONS = 5
# By what the report says. A loader that misreads some models stumbles over others, as with weights that it left unset.
ALLOWED = {"loads": ["loads", "lacks a kernel"], "fails": ["fails"], "misreads": ["misreads", "fails"]}
CELLS = {"loads": "Right", "fails": "Error", "misreads": "Wrong", "lacks a kernel": "Not run: no CPU kernel"}
NO_CPU_KERNEL = re.compile("Marlin does not support weight_bits|No WNA16 MoE backend|Failed to find a kernel")


def add_tokenizer(folder: Path, with_images: bool) -> None:
    """vLLM wants one, though it is given ready tokens."""
    marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    words = [*map(str, range(505)), *("\n" * count for count in range(1, 5)), *marks.values()]
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, extra_special_tokens=marks)
    tokenizer.save_pretrained(folder)
    if with_images:
        images = transformers.Gemma3ImageProcessor(size={"height": 28, "width": 28})
        transformers.Gemma3Processor(images, tokenizer, image_seq_length=4).save_pretrained(folder)


def make_source(name: str, folder: Path) -> None:
    class_name, settings = MODELS[name]
    kind = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = kind(kind.config_class(**copy.deepcopy(settings)))
    for values in model.parameters():
        if values.ndim == 1:  # a norm of ones or a bias of zeros could be lost unnoticed
            values.data += torch.randn_like(values) / 10
    model.bfloat16().save_pretrained(folder)
    add_tokenizer(folder, name == "Gemma 3 with a tower")
    # The tower's names as Gemma is published. vLLM takes no others, in floats either.
    if name != "Gemma 3 with a tower":
        return
    tensors = load_file(folder / "model.safetensors")
    published = {re.sub(r"^vision_tower\.", r"\g<0>vision_model.", name): tensor for name, tensor in tensors.items()}
    save_file(published, folder / "model.safetensors", {"format": "pt"})


@dataclass
class Output:
    case: Case
    folder: Path
    is_refused: bool  # and so it was made with the --loader that the refusal names

    @classmethod
    def make(cls, case: Case, program: Path, work: Path) -> "Output":
        source, folder = work / case.model, work / str(CASES.index(case))
        if not source.exists():
            make_source(case.model, source)
        command = [str(program), "quantize", str(source), "-o", str(folder), "--device", "cpu", *case.options.split()]
        command += ["--calibration", str(work / "tokens.jsonl")]
        first = subprocess.run(command, capture_output=True, text=True, check=False)
        if first.returncode != 0:
            advice = re.search(r"--loader [\w-]+", first.stderr) or sys.exit(first.stderr)
            subprocess.run([*command, *advice[0].split()], capture_output=True, check=True)
        unpack(folder, folder / "unpacked")
        torch.save(in_transformers(folder / "unpacked", dtype=torch.float32), folder / "wanted.pt")
        return cls(case, folder, first.returncode != 0)

    def report(self, key: str) -> str:
        value = json.loads((self.folder / "report.json").read_text())
        for part in key.split("."):
            value = value[part]
        return str(value)

    def outcome_in(self, loader: str) -> tuple[str, str]:
        """In the words of report.json, and the figure or the error."""
        found, wanted = torch.load(self.folder / f"{loader}.pt"), torch.load(self.folder / "wanted.pt")
        if isinstance(found, str):
            return "lacks a kernel" if NO_CPU_KERNEL.search(found) else "fails", found[:200]
        slack = SLACK_FOR_ROUNDED_ACTIVATIONS if "--scheme" in self.case.options else 1
        if writes_text(self.folder):
            # The median, as rounding sends the odd token to another expert.
            distance, most = (wanted.exp() * (wanted - found)).sum(-1).median(), MOST_KL
        else:
            distance, most = (found - wanted).norm() / wanted.norm(), MOST_RELATIVE_ERROR
        return "loads" if distance <= slack * most else "misreads", f"{distance:.2g}"


def load_all(pythons: dict[str, str], outputs: list[Output], work: Path) -> None:
    def start(loader: str) -> subprocess.Popen[bytes]:
        command = [pythons[loader], str(HERE / "load.py"), loader, *(str(output.folder) for output in outputs)]
        with (work / f"{loader}.log").open("w") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | {"OMP_NUM_THREADS": "1"})

    if sum(process.wait() != 0 for process in list(map(start, pythons))):
        sys.exit(f"A loader broke down: see the logs in {work}, which --keep keeps.")


def has_code(output: Output) -> bool:
    return "```python" in (output.folder / "README.md").read_text()


def judge(output: Output, loaders: list[str]) -> tuple[str, list[str]]:
    """Its row of the table, and what is wrong."""
    found = {loader: output.outcome_in(loader) for loader in loaders}
    said = {loader: output.report(f"loaders.{loader}") for loader in found}
    if has_code(output):
        found["card"], said["card"] = output.outcome_in("card"), "loads"
    print(output.case, found, file=sys.stderr)
    faults = [
        f"{loader} {found[loader][0]}, but the report says that it {word}"
        for loader, word in said.items()
        if found[loader][0] not in ALLOWED[word]
    ]
    if output.is_refused != ("misreads" in said.values()):
        faults.append("the job is refused for nothing" if output.is_refused else "the job is not refused")

    cells = {loader: CELLS[word] for loader, (word, _) in found.items()}
    if cells["transformers"] != "Right" and cells.get("card") == "Right":
        cells["transformers"] += "; right with the card's code"
    options = f"`{output.case.options}`" if output.case.options else ""
    row = [output.case.model, options, output.report("format"), cells["transformers"], cells.get("vllm", "Not run")]
    return f"| {' | '.join(row)} | {'Yes' if output.is_refused else ''} |", [f"{output.case}: {one}" for one in faults]


def main(scratch: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm-python", help="one with vLLM; without it, only transformers is run")
    parser.add_argument("--program", type=Path, default=HERE.parents[1] / "build/gptq-dist")
    parser.add_argument("--keep", type=Path, help="a new folder for the models and the loaders' logs")
    parser.add_argument("words", nargs="*", help="try only the cases whose model or options have one of these")
    args = parser.parse_args()
    work = args.keep or scratch
    work.mkdir(exist_ok=True)
    transformers.logging.disable_progress_bar()
    chance = random.Random(0)
    rows = [json.dumps({"input_ids": chance.choices(range(3, 500), k=64)}) for _ in range(32)]
    (work / "tokens.jsonl").write_text("\n".join(rows))

    cases = [case for case in CASES if any(word in f"{case.model} {case.options}" for word in args.words or [""])]
    outputs = [Output.make(case, args.program, work) for case in cases]
    pythons = {"transformers": sys.executable} | ({"vllm": args.vllm_python} if args.vllm_python else {})
    load_all(pythons, outputs, work)
    verdicts = [judge(output, list(pythons)) for output in outputs]
    print("| Model | Options | Format | transformers | vLLM | Needs `--loader` |", "| --- " * 6 + "|", sep="\n")
    print(*(row for row, _ in verdicts), sep="\n")
    faults = [fault for _, some in verdicts for fault in some]
    print(*faults, f"{len(faults)} faults in {len(outputs)} cases.", sep="\n", file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="gptq-dist-loaders-") as name:
        sys.exit(main(Path(name)))
