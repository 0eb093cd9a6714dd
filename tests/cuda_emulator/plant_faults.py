#!/usr/bin/env python3
"""Plant one fault at a time in the CUDA code, and see that it is caught on the emulator. Needs `tests/run.sh`'s build.

Every fault must fail the emulator's tests. One that gives a wrong result whatever the order of threads and streams must
also stop a job in its check before the work. The exit code is 1 if any is missed. Arguments are words that a fault's name
must have.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
MODELS = ROOT / "tests/fixtures/models"
AMOUNT = ["--samples", "4", "--seq-len", "24"]
JOBS: dict[str, list[str | Path]] = {
    "default": ["quantize", "model", *AMOUNT],
    "rounded": ["quantize", "model", *AMOUNT, "--scheme", "w8a8", "--activations", "tensor", "--sparsity", "2:4"],
    "experts": ["quantize", MODELS / "mixtral", "--calibration", "tokens.jsonl"],
    "hybrid": ["quantize", MODELS / "qwen3_next", "--calibration", "tokens.jsonl"],
    "biases": ["quantize", MODELS / "gpt2", "--calibration", "tokens.jsonl"],
    "dense": ["generate", "model", "--prompt", "the layer", "--tokens", "2"],
    "packed": ["generate", "packed", "--prompt", "the layer", "--tokens", "2"],
}


@dataclass
class Fault:
    name: str
    file: str
    sound: str
    faulty: str
    job: str = ""  # of JOBS, which must stop in its check before the work


ELEMENT, ROW, SOLVER, THIN = "element_kernels.cu", "row_kernels.cu", "solver_kernels.cu", "thin_products.cu"
SHARED, BACKEND, LIBRARIES = "device_code.cuh", "cuda_backend.cpp", "libraries.cpp"
BARRIER = "__syncthreads();"

# ruff: noqa: E501
FAULTS = [
    Fault("index: copy", ELEMENT, "bundle_at<Bits>(source, row, cols)", "bundle_at<Bits>(source, row / 2, cols)", "default"),
    Fault("index: convert", ELEMENT, "store(load(source, row, cols)", "store(load(source, row / 2, cols)", "default"),
    Fault("index: transpose", ELEMENT, "store(tile[lane][j]", "store(tile[j][lane]", "default"),
    Fault("index: blend", ELEMENT, "load(terms.b, row, cols)", "load(terms.b, row, decltype(cols){})", "default"),
    Fault("index: column squares", ELEMENT, "int other = 1;", "int other = 2;", "default"),
    Fault("index: magnitudes", ELEMENT, "Index row = 0; row < x.rows", "Index row = 1; row < x.rows", "rounded"),
    Fault("index: gather_rows", ELEMENT, "table, *ids.at<std::int32_t>(0, row)", "table, row % table.rows", "default"),
    Fault("index: add_rows", ELEMENT, "*shares.at<float>(0, row)", "*shares.at<float>(0, 0)", "experts"),
    Fault("index: add_bias", ELEMENT, "load(bias, 0, cols)", "load(bias, 0, decltype(cols){cols.first % 16})", "biases"),
    Fault("index: activate", ELEMENT, "load(factors, row, cols)", "load(factors, row / 2, cols)", "default"),
    Fault("index: gather_columns", ELEMENT, "load(source, row, from)", "load(source, row, from / 2)", "hybrid"),
    Fault("index: convolve", ELEMENT, "load(call.weights, tap, cols)", "load(call.weights, tap / 2, cols)", "hybrid"),
    Fault("index: recur", ROW, "recall(length + i, i, i)", "recall(i, i, i)", "hybrid"),
    Fault("barrier: recur's decays", ROW, f"{BARRIER}  // the decays", ""),
    Fault("barrier: recur's gates", ROW, f"{BARRIER}  // the gates", ""),
    Fault("index: split_heads", ELEMENT, "heads.past + token % heads.length", "token % heads.length / 2", "default"),
    Fault("index: merge_heads", ELEMENT, "cols.first / width, 0)", "0, 0)", "default"),
    Fault("index: normalize", ROW, "load(norm.weight, 0, cols)", "load(norm.weight, 0, Columns<Count>{})", "default"),
    Fault("index: round_inputs", ROW, "rounded_input(value(i), channel_scales[i]", "rounded_input(value(i), channel_scales[0]", "rounded"),
    Fault("index: softmax", ROW, "i < keys.end ?", "i < keys.end - 1 ?", "dense"),
    Fault("index: sample", ROW, "*uniforms.at<float>(0, blockIdx.x)", "*uniforms.at<float>(0, 0)", "default"),
    Fault("index: score", ROW, "own_total - own[target]", "own_total - own[target / 2]", "default"),
    Fault("index: sweep", SOLVER, "factor[i][j], sum)", "factor[i][j / 2], sum)", "default"),
    Fault("index: sweep, its last row", SOLVER, "int i = steps - 1; i > j", "int i = steps - 2; i > j", "default"),
    Fault("index: rounding", SOLVER, "round_weight(*block.weights.at<float>(j,", "round_weight(*block.weights.at<float>(0,", "default"),
    Fault("index: gather_block", SOLVER, "matrix.at(row + i, col + j)", "matrix.at(row + i, col + j / 2)", "default"),
    Fault("index: finish_tile", SOLVER, "if (col > row)", "if (col > row + 1)", "default"),
    Fault("index: choose_scales", SOLVER, "at<float>(rows[i], output) *", "at<float>(i, output) *", "default"),
    Fault("index: choose_pruned", SOLVER, "pivots.at<float>(0, first + i)", "pivots.at<float>(0, i)", "rounded"),
    Fault("index: pack", SOLVER, "codes.at<std::uint8_t>(input,", "codes.at<std::uint8_t>(input ^ 1,", "default"),
    Fault("index: dequantize", SOLVER, "load(packed.scales, group,", "load(packed.scales, 0,", "default"),
    Fault("index: packed product", THIN, "x[first + i], run)", "x[first], run)", "packed"),
    Fault("index: dense product", THIN, "x[i * Count + j]", "x[i + j]", "dense"),
    Fault("index: bundles", SHARED, "if (row < rows) function(row,", "if (row < rows - 1) function(row,", "default"),
    Fault("index: shuffle", SHARED, "int distance = kWarp / 2;", "int distance = kWarp / 4;", "default"),
    Fault("index: last column", SHARED, "first + i * kBlock < cols", "first + i * kBlock < cols - 1", "default"),
    Fault("argument: batch stride", LIBRARIES, "p.b_step * p.b.stride", "0", "dense"),
    Fault("argument: TF32 in the factor", LIBRARIES, " && p.precision != Precision::exact", "", "default"),
    Fault("argument: rows of a panel", LIBRARIES, "side(below.rows), &one", "side(below.rows - 1), &one", "default"),
    Fault("argument: 2D copy in a device", BACKEND, "if (source.contiguous() && target.contiguous()) return", "return", "default"),
    Fault("barrier: transpose", ELEMENT, f"{BARRIER}\n  for (unsigned j", "for (unsigned j"),
    Fault("barrier: column squares", ELEMENT, f"{BARRIER}\n  if (warp > 0", "if (warp > 0"),
    # The barrier before a reduction is not here: no kernel repeats one reduction with no other between.
    Fault("barrier: within a reduction", SHARED, f"{BARRIER}\n    value = by_warp", "value = by_warp"),
    Fault("barrier: sample", ROW, f"= sum;\n  {BARRIER}", "= sum;"),
    Fault("barrier: sweep", SOLVER, BARRIER, ""),
    Fault("barrier: packed product", THIN, BARRIER, ""),
    Fault("warp: a mask without all lanes", SHARED, "kAllLanes = 0xFFFFFFFFU", "kAllLanes = 0xFFFFU"),
    Fault("warp: lanes that leave early", THIN, "if (output >= product.y.cols)", "if (output >= product.y.cols || threadIdx.x % kWarp >= product.x.cols)"),
    Fault("wait: a copy for earlier work", BACKEND, 'check(cudaStreamWaitEvent(copies, mark(work).get(), 0), "order a copy");', ""),
    Fault("wait: work for a copy", BACKEND, "cudaStreamWaitEvent(StreamInUse(work_, activity_), done_.get(), 0)", "cudaSuccess"),
    Fault("wait: the host for a copy", BACKEND, "cudaEventSynchronize(done_.get());", ""),
    Fault("wait: a kernel on another stream", BACKEND, "cuda::blend(work(),", "cuda::blend(uploads_.get(),"),
    Fault("wait: cuBLAS on another stream", BACKEND, "libraries_(work_.get())", "libraries_(downloads_.get())"),
    Fault("wait: NCCL on another stream", BACKEND, "const override { return work_.get(); }", "const override { return uploads_.get(); }"),
]  # fmt: skip

# The quickest first.
TESTS = ["PassesTheConformance", "ChunksComeBack", "RanksWithCardsOfTheirOwn", "NeitherABudget"]


def build_with(fault: Fault, folder: Path) -> None:
    """Makes `folder` a copy of the emulated build, whose CUDA module has the fault."""
    shutil.copytree(BUILD / "emulated", folder, symlinks=True)
    sources = shutil.copytree(ROOT / "kernels/cuda", folder / "kernels/cuda")
    text = (sources / fault.file).read_text()
    if text.count(fault.sound) != 1:
        sys.exit(f"{fault.name}: {fault.file} has its text {text.count(fault.sound)} times")
    (sources / fault.file).write_text(text.replace(fault.sound, fault.faulty))
    objects = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if "emulated_cuda.dir" not in entry["output"]:
            continue
        name = Path(entry["file"]).name
        objects.append(BUILD / entry["output"])
        if name == fault.file or (fault.file == SHARED and name.endswith(".cu")):
            words = shlex.split(entry["command"])
            objects[-1] = folder / f"{name}.o"
            flags = [*words[1 : words.index("-o")], "-w", "-O1", "-x", "c++"]
            subprocess.run([words[0], f"-I{folder}", *flags, "-c", sources / name, "-o", objects[-1]], check=True)
    module = folder / "libgptq-dist-cuda.so"
    subprocess.run(["c++", "-shared", *objects, f"-L{folder}", "-l:libcuda.so.1", "-lfmt", "-o", module], check=True)


def failing_test(folder: Path) -> str:
    for test in TESTS:
        command = [str(BUILD / "gptq-dist-tests"), f"--gtest_filter=EmulatedGpu.{test}*"]
        environment = os.environ | {"EMULATED_BUILD": str(folder)}
        if subprocess.run(command, env=environment, capture_output=True, check=False).returncode != 0:
            return test
    return ""


def run_job(job: str, folder: Path, work: Path) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in (folder / "gptq-dist", *JOBS[job])]
    command += ["-o", tempfile.mkdtemp(dir=work)] if JOBS[job][0] == "quantize" else []
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder), "OMP_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True, check=False)


def try_fault(fault: Fault, work: Path) -> tuple[bool, bool]:
    """Whether a test caught it, and whether its job's check did."""
    folder = Path(tempfile.mkdtemp(dir=work)) / "emulated"
    build_with(fault, folder)
    by_test = failing_test(folder)
    by_job = bool(fault.job) and "fails the check before the work" in run_job(fault.job, folder, work).stderr
    of_job = "" if not fault.job else "stopped the job" if by_job else "MISSED by the job"
    print(f"{fault.name:<36}{by_test or 'MISSED by the tests':<28}{of_job}", flush=True)
    shutil.rmtree(folder)
    return bool(by_test), by_job


def prepare(work: Path) -> None:
    config = json.loads((ROOT / "bench/shapes/small.json").read_text())
    config |= {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 1}
    (work / "config.json").write_text(json.dumps(config))
    subprocess.run([BUILD / "gptq-dist-random-model", "config.json", "model"], cwd=work, check=True)
    shutil.copy(ROOT / "tests/fixtures/tokenizers/smollm/tokenizer.json", work / "model")
    (work / "tokens.jsonl").write_text(json.dumps({"input_ids": list(range(30))}))
    command = [str(BUILD / "gptq-dist"), "quantize", "model", "--recipe", "rtn", "--device", "cpu", "-o", "packed"]
    subprocess.run(command, cwd=work, capture_output=True, check=True)


def main(work: Path) -> int:
    prepare(work)
    sound = BUILD / "emulated"
    if failing_test(sound) or any(run_job(job, sound, work).returncode != 0 for job in JOBS):
        sys.exit("The checks fail without a fault, so their failures would show nothing.")
    faults = [fault for fault in FAULTS if all(word in fault.name for word in sys.argv[1:])]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        by_tests, by_jobs = map(sum, zip(*pool.map(lambda fault: try_fault(fault, work), faults), strict=True))
    with_jobs = sum(bool(fault.job) for fault in faults)
    print(f"The tests caught {by_tests} of {len(faults)}, and the check before the work {by_jobs} of {with_jobs}.")
    return int(by_tests < len(faults) or by_jobs < with_jobs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="gptq-dist-faults-") as name:
        sys.exit(main(Path(name)))
