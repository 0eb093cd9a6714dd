#!/usr/bin/env python3
"""Time `gptq-dist quantize` on a model of real shape and few layers, or on a real one, and check its answer.

Prints each phase against the machine's limit, beside llm-compressor where that is installed. Examples:

    bench/run.py falcon-40b --layers 3 --samples 128 --seq-len 2048
    bench/run.py path/to/model --tokens tokens.jsonl --scaling --peer-python venv/bin/python
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE.parent / ("bin" if (HERE.parent / "bin").exists() else "build")
MIB = 2**20
Json = dict[str, Any]


def output_of(command: list[Any], environment: dict[str, str] | None = None) -> Json:
    """The JSON on the last line that a command prints."""
    done = subprocess.run(
        [str(word) for word in command],
        env=os.environ | (environment or {}),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stderr[-3000:]}")
    result: Json = json.loads(done.stdout.splitlines()[-1])
    return result


def launcher_of(programs: Path, ranks: int, binding: str = "none") -> list[Any]:
    mpirun = shutil.which("mpirun", path=programs) or "mpirun"
    return [mpirun, "--allow-run-as-root", "--oversubscribe", "--bind-to", binding, "-np", ranks]


@dataclass
class Bench:
    programs: Path
    work: Path
    model: Path
    tokens: Path
    options: list[str]

    def option(self, name: str, otherwise: str) -> str:
        return self.options[self.options.index(name) + 1] if name in self.options else otherwise

    def command(self) -> list[Any]:
        program = self.programs / "gptq-dist"
        return [program, "quantize", self.model, "--calibration", self.tokens, "--json", *self.options]

    def quantize(self, launcher: list[Any], environment: dict[str, str] | None = None) -> Json:
        """`wall` is the whole command, launcher included."""
        shutil.rmtree(self.work / "quantized", ignore_errors=True)
        start = time.perf_counter()
        result = output_of([*launcher, *self.command(), "-o", self.work / "quantized"], environment)
        return result | {"wall": time.perf_counter() - start}

    def plan(self, launcher: list[Any]) -> Json:
        return output_of([*launcher, *self.command(), "--dry-run"])

    def divergence(self, device: str) -> float:
        command = [self.programs / "gptq-dist", "eval", self.work / "quantized", "--reference", self.model]
        scores = output_of([*command, "--text", self.tokens, "--windows", 8, "--device", device, "--json"])
        return float(scores["kl"] if "kl" in scores else scores["relative_error"])


def write_config(folder: Path, config: Json) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def depth_key(config: Json) -> str:
    return "num_layers" if "num_layers" in config else "num_hidden_layers"


def random_model(programs: Path, config: Json, layers: int, folder: Path) -> Path:
    if not (folder / "config.json").exists():
        with tempfile.TemporaryDirectory() as scratch:
            short = write_config(Path(scratch) / "short", config | {depth_key(config): layers})
            subprocess.run([programs / "gptq-dist-random-model", short / "config.json", folder], check=True)
    return folder


def middle_layer_seconds(output: Path) -> float:
    """The first layer bears the start-up costs, and the last does not run all its stages."""
    layers = json.loads((output / "report.json").read_text())["layers"]
    return float(statistics.median(layer["seconds"] for layer in layers[1:-1]))


def write_tokens(path: Path, vocabulary: int, samples: int, length: int) -> Path:
    chance = random.Random(0)
    rows = ({"input_ids": chance.choices(range(vocabulary), k=length)} for _ in range(samples))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def limit_of(phase: str, plan: Json) -> float:
    return float(plan["flops_per_second"]["float32" if phase in ("factor", "solve") else "compute"])


def print_phases(result: Json, plan: Json) -> None:
    print(f"{'phase':<12}{'seconds':>9}{'TFLOP':>9}{'TFLOP/s':>9}{'of limit':>10}")
    for phase, seconds in result["phases"].items():
        line = f"{phase:<12}{seconds:>9.2f}"
        if flops := plan["flops"].get(phase):
            line += (
                f"{flops / 1e12:>9.2f}{flops / seconds / 1e12:>9.2f}{flops / seconds / limit_of(phase, plan):>10.0%}"
            )
        print(line)
    flops = sum(plan["flops"].values())
    least = sum(count / limit_of(phase, plan) for phase, count in plan["flops"].items())
    wall = result["wall"]
    print(f"{'whole':<12}{wall:>9.2f}{flops / 1e12:>9.2f}{flops / wall / 1e12:>9.2f}{least / wall:>10.0%}")
    peak, planned = result["peak_host_bytes"] // MIB, result["planned_host_bytes"] // MIB
    print(f"Host memory: {peak} MiB at the peak, {planned} MiB planned.", end=" ")
    print(f"GPU memory: {result['planned_gpu_bytes'] // MIB} MiB planned." if result["planned_gpu_bytes"] else "")


def print_prediction(output: Path, result: Json, layers: int) -> None:
    """What the short model took, and as many more of its middle layer as it lacks."""
    if result["layers"] < 3:
        print("A prediction for the whole model needs --layers 3.")
        return
    each = middle_layer_seconds(output)
    whole = result["wall"] + (layers - result["layers"]) * each
    print(f"A middle layer takes {each:.2f} s, so all {layers} layers are predicted to take {whole:.0f} s.")


def print_peer(bench: Bench, python: str, result: Json, plan: Json) -> None:
    if subprocess.run([python, "-c", "import llmcompressor"], capture_output=True, check=False).returncode != 0:
        print(f"llm-compressor is not installed for {python}.")
        return
    scheme = bench.option("--scheme", "w4a16").upper().replace("FP8", "FP8_DYNAMIC")
    settings = [bench.option("--recipe", "default"), scheme, plan["group_size"], plan["compute_type"]]
    peer = output_of([python, HERE / "peer.py", bench.model, bench.tokens, bench.work / "peer", *settings])
    print(f"llm-compressor {peer['version']} in {plan['compute_type']}, without its imports:", end=" ")
    print(f"{peer['seconds']:.1f} s, {peer['peak_host_bytes'] // MIB} MiB of host memory.")
    share = result["peak_host_bytes"] / peer["peak_host_bytes"]
    print(f"gptq-dist is {peer['seconds'] / result['wall']:.2f}x as quick, in {share:.0%} of that memory.")


def print_scaling(bench: Bench) -> None:
    one, two = (
        bench.quantize(launcher_of(bench.programs, ranks, "core"), {"OMP_NUM_THREADS": "1"})["wall"] for ranks in (1, 2)
    )
    print(f"One core a rank: {one:.1f} s on one rank, {two:.1f} s on two, which is {one / two:.2f}x as quick.")


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    shapes = ", ".join(sorted(path.stem for path in (HERE / "shapes").glob("*.json")))
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Other options, such as --gpu-memory, go to gptq-dist.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("model", help=f"a model's folder, or a shape to fill with random weights: {shapes}")
    parser.add_argument("--layers", type=int, default=3, help="of a shape")
    parser.add_argument("--tokens", type=Path, help="JSON Lines of input_ids, in place of random ones")
    parser.add_argument("--samples", type=int, default=64)
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--scaling", action="store_true", help="also time one and two ranks of one core each")
    parser.add_argument("--peer-python", default=sys.executable, help="one with llm-compressor, or 'none'")
    parser.add_argument("--most-kl", type=float, default=0.25, help="above this, the answer counts as wrong")
    parser.add_argument("--keep", type=Path, help="a folder in which a shape's random model is kept for later runs")
    parser.add_argument("--programs", type=Path, default=PROGRAMS)
    return parser.parse_known_args()


def main(work: Path) -> None:
    args, options = parse_arguments()
    shape = HERE / "shapes" / f"{args.model}.json"
    model = Path(args.model)
    if not shape.exists() and not (model / "config.json").exists():
        sys.exit(f"{model} is neither a shape nor a model's folder")
    config = json.loads((shape if shape.exists() else model / "config.json").read_text())
    if shape.exists():
        model = random_model(args.programs, config, args.layers, (args.keep or work) / f"{args.model}-{args.layers}")
    tokens = args.tokens or write_tokens(work / "tokens.jsonl", config["vocab_size"], args.samples, args.seq_len)
    bench = Bench(args.programs, work, model, tokens, ["--device", args.device, *options])

    launcher = launcher_of(args.programs, args.ranks) if args.ranks > 1 else []
    result = bench.quantize(launcher)
    divergence = bench.divergence(args.device)
    print(f"{args.model}: {result['layers']} layers, {result['tokens']} tokens, {result['device']}")
    print(f"KL from the original, or an encoder's relative error: {divergence:.6f}")
    if not 0 < divergence < args.most_kl:
        sys.exit("The answer is wrong, so its time means nothing.")
    plan = bench.plan(launcher)
    print_phases(result, plan)
    if shape.exists():
        print_prediction(work / "quantized", result, config[depth_key(config)])
    sys.stdout.flush()
    if args.peer_python != "none":
        print_peer(bench, args.peer_python, result, plan)
    if args.scaling:
        print_scaling(bench)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="gptq-dist-bench-") as folder:
        main(Path(folder))
