"""Check the CUDA path on this node: correctness first, then Falcon-40B's layers beside llm-compressor.

Every step passes or fails, and one that cannot run fails. The exit code is 1 if any does. The defaults are the targets
for one H100.
"""

import argparse
import filecmp
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from run import HERE, PROGRAMS, Json, launcher_of, middle_layer_seconds, random_model, write_config, write_tokens

# Two ranks on one card, which NCCL takes if they pose as two hosts.
POSING = {"NCCL_NET": "Socket", "NCCL_SOCKET_IFNAME": "lo", "NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"}


class Failure(Exception):
    pass


def require(holds: bool, figures: str) -> str:
    if not holds:
        raise Failure(figures)
    return figures


@dataclass
class Checks:
    """Each public method is a step. It returns its figures, or raises a Failure."""

    args: argparse.Namespace
    work: Path
    deadline: float

    def _run(self, command: list[Any], environment: dict[str, str] | None = None) -> str:
        words = [str(word) for word in command]
        left = self.deadline - time.monotonic()
        require(left > 1, "no time was left")
        env = os.environ | (environment or {})
        with subprocess.Popen(
            words, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
        ) as process:
            try:
                output, log = process.communicate(timeout=left)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGTERM)  # mpirun passes it on
                raise Failure(f"the time ran out in {' '.join(words)}") from None
        require(process.returncode == 0, f"{' '.join(words)} exited with {process.returncode}:\n{output}{log[-3000:]}")
        for line in log.splitlines():
            if line.startswith("Checked "):
                print(f"  {line}", flush=True)
        return output

    def _json(self, command: list[Any], environment: dict[str, str] | None = None) -> Json:
        result: Json = json.loads(self._run(command, environment).splitlines()[-1])
        return result

    @property
    def _program(self) -> Path:
        return Path(self.args.programs) / "gptq-dist"

    def _real_divergence(self, device: str, ranks: int = 1, *options: str, poses: bool = False) -> tuple[float, str]:
        """Of the real layers, quantized on `device` and scored on the CPU. Also the job's description of its ranks."""
        model, output = self.args.real / "model", self.work / "real"
        shutil.rmtree(output, ignore_errors=True)
        command = [self._program, "quantize", model, "-o", output, "--device", device, "--json", *options]
        command += ["--calibration", self.args.real / "calibration.txt", *self.args.real_amount.split()]
        if poses:
            second = [":", "-np", 1, "env", "NCCL_HOSTID=second", *command]
            command = [*launcher_of(self.args.programs, 1), "env", "NCCL_HOSTID=first", *command, *second]
        elif ranks > 1:
            command = [*launcher_of(self.args.programs, ranks), *command]
        card = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
        job = self._json(command, card | (POSING if poses else {}))
        command = [self._program, "eval", output, "--reference", model, "--text", self.args.real / "test.txt"]
        return self._json([*command, "--seq-len", 256, "--device", "cpu", "--json"])["kl"], job["device"]

    @cached_property
    def _cpu_spread(self) -> tuple[float, float]:
        """The order of the sums changes with the ranks, and one bit of a Hessian changes many roundings."""
        found = [self._real_divergence("cpu", ranks)[0] for ranks in range(1, 7)]
        mean, margin = statistics.mean(found), 5 * statistics.stdev(found)
        print(f"  On the CPU, with 1 to 6 ranks: {', '.join(f'{kl:.5f}' for kl in found)}")
        worse = self._real_divergence("cpu", 1, "--recipe", "classic")[0]
        require(worse > mean + margin, f"the spread is too wide to show a worse solver, whose KL is {worse:.5f}")
        return mean - margin, mean + margin

    def _within_spread(self, link: str, ranks: int, poses: bool = False) -> str:
        low, high = self._cpu_spread
        divergence, device = self._real_divergence("cuda", ranks, poses=poses)
        figures = f"KL {divergence:.5f} on {device}; the CPU's spread is {low:.5f} to {high:.5f}"
        return require(low <= divergence <= high and device.endswith(link), figures)

    @cached_property
    def _large(self) -> tuple[Path, Path]:
        config = json.loads((HERE / "shapes" / f"{self.args.shape}.json").read_text())
        model = random_model(self.args.programs, config, 3, self.work / "large")
        return model, write_tokens(self.work / "tokens", config["vocab_size"], self.args.samples, self.args.seq_len)

    def _large_command(self, *options: Any) -> list[Any]:
        model, tokens = self._large
        return [self._program, "quantize", model, "--calibration", tokens, "--device", "cuda", "--json", *options]

    @cached_property
    def _unlimited(self) -> Json:
        return self._json(self._large_command("-o", self.work / "unlimited"))

    def doctor(self) -> str:
        """Every operation against float64, and NCCL on one rank."""
        return self._run([self._program, "doctor", "--device", "cuda"]).splitlines()[1]

    def shapes(self) -> str:
        """The operations of the largest models, some of whose operands pass 2^31 elements."""
        for shape in self.args.largest:
            folder = write_config(self.work / shape, json.loads((HERE / "shapes" / f"{shape}.json").read_text()))
            command = [self._program, "quantize", folder, "--dry-run", "--check-device", "--device", "cuda"]
            self._run([*command, "--samples", 4, "--seq-len", self.args.seq_len, "--calibration", "c4"])
        return ", ".join(self.args.largest)

    def real(self) -> str:
        """Real layers come out as well as on the CPU."""
        return self._within_spread(")", 1)

    def shared(self) -> str:
        """The same on two ranks that share the card."""
        return self._within_spread("through host memory", 2)

    def nccl(self) -> str:
        """The same on two ranks with NCCL between them."""
        return self._within_spread("over NCCL", 2, poses=True)

    def speed(self) -> str:
        """The time of the middle one of three layers, which has neither start-up costs nor the last one's savings."""
        job = self._unlimited
        seconds = middle_layer_seconds(self.work / "unlimited")
        print("  Phases of all three:", ", ".join(f"{name} {time:.2f}" for name, time in job["phases"].items()))
        figures = f"{seconds:.2f} s for a {self.args.shape} layer at {job['tokens']} tokens, on {job['device']}"
        return require(seconds <= self.args.most_seconds, f"{figures}; the target is {self.args.most_seconds} s")

    def budget(self) -> str:
        """A small GPU budget gives the same bytes."""
        needed = self._unlimited["planned_gpu_bytes"]
        job = self._json(self._large_command("-o", self.work / "limited", "--gpu-memory", self.args.gpu_memory))
        require(job["planned_gpu_bytes"] < needed, f"{self.args.gpu_memory} holds the whole job, so it shows nothing")
        shards = [path.name for path in (self.work / "unlimited").glob("*.safetensors")]
        same = filecmp.cmpfiles(self.work / "unlimited", self.work / "limited", shards, shallow=False)[0]
        seconds = middle_layer_seconds(self.work / "limited")
        figures = f"{len(same)} of {len(shards)} files are equal under {self.args.gpu_memory}; {seconds:.2f} s a layer"
        return require(0 < len(same) == len(shards), figures)

    def sanitizer(self) -> str:
        """compute-sanitizer finds no stray access and no race in shared memory."""
        for tool in ("memcheck", "racecheck"):
            # Libraries probe the driver with calls that are meant to fail.
            command = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no", "--error-exitcode", 1]
            command += self.args.sanitizer_options.split()
            if tool == "racecheck":
                command += ["--kernel-name", "kernel_substring=gptq"]
            self._run([*command, self._program, "doctor", "--device", "cuda"], {"GPTQ_RANK_TIMEOUT": "600"})
        return "memcheck and racecheck"

    def peer(self) -> str:
        """llm-compressor's time for the same layer."""
        tokens = self._unlimited["tokens"]
        plan = self._json(self._large_command("--dry-run"))
        settings = ["default", "W4A16", plan["group_size"], plan["compute_type"]]
        peer = self._json([self.args.peer_python, HERE / "peer.py", *self._large, self.work / "peer", *settings])
        seconds = peer["middle_layer_seconds"]
        ratio = seconds / middle_layer_seconds(self.work / "unlimited")
        figures = f"llm-compressor {peer['version']} on {peer['device']} takes {seconds:.2f} s at {tokens} tokens"
        figures += f", so gptq-dist is {ratio:.2f}x as quick; the target is {self.args.least_ratio}x"
        return require(ratio >= self.args.least_ratio and peer["device"] == self.args.peer_device, figures)


STEPS: dict[str, Callable[[Checks], str]] = {
    name: step for name, step in vars(Checks).items() if callable(step) and not name.startswith("_")
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="gpu_check.sh",
        description=__doc__,
        epilog="steps:\n" + "\n".join(f"  {name:<11}{step.__doc__}" for name, step in STEPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS), metavar="STEP", help="[all]")
    parser.add_argument("--seconds", type=float, default=570, help="for all steps together [570]")
    parser.add_argument("--programs", type=Path, default=PROGRAMS)
    parser.add_argument("--real", type=Path, default=HERE / "real", help="as in the bundle")
    parser.add_argument("--real-amount", default="--samples 32 --seq-len 512", help="of calibration for those layers")
    parser.add_argument("--largest", nargs="+", default=["falcon-180b", "llama-3.1-405b"], metavar="SHAPE")
    parser.add_argument("--shape", default="falcon-40b", help="of the layers that are timed [falcon-40b]")
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--seq-len", type=int, default=2048)
    parser.add_argument("--gpu-memory", default="12GiB")
    parser.add_argument("--most-seconds", type=float, default=2.5, help="for a layer [2.5]")
    parser.add_argument("--least-ratio", type=float, default=5, help="of the peer's time to ours [5]")
    parser.add_argument("--peer-python", default=sys.executable, help="one with llm-compressor")
    parser.add_argument("--peer-device", default="cuda", help="that it must have used [cuda]")
    parser.add_argument("--sanitizer-options", default="")
    return parser.parse_args()


def main(work: Path) -> int:
    args = parse_arguments()
    checks = Checks(args, work, time.monotonic() + args.seconds)
    summary = []
    for name in args.steps:
        print(f"== {name}: {STEPS[name].__doc__}", flush=True)
        start = time.monotonic()
        try:
            verdict, figures = "ok", STEPS[name](checks)
        except (Failure, OSError, subprocess.SubprocessError) as failure:
            verdict, figures = "FAILED", str(failure)
        print(f"  {verdict} in {time.monotonic() - start:.0f} s: {figures}", flush=True)
        summary.append(f"{verdict:<8}{name:<11}{figures.splitlines()[0][-150:]}")
    print("== Summary", *summary, sep="\n")
    return int(any(line.startswith("FAILED") for line in summary))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="gptq-dist-check-") as folder:
        sys.exit(main(Path(folder)))
