#!/usr/bin/env bash
# Checks and times the CUDA path on this node: correctness first, then Falcon-40B's layers beside llm-compressor.
# Runs from a checkout or from the bundle, and needs python3. Exits with 1 if a step fails.
# Every step has a time limit, and none starts after BUDGET seconds. The variables below change the sizes.
set -uo pipefail
here=$(dirname "$(realpath "$0")")
programs=${PROGRAMS:-$([[ -d $here/../bin ]] && echo "$here/../bin" || echo "$here/../build")}
budget=${BUDGET:-570}
read -ra large <<<"${LARGE:-falcon-40b --layers 2 --samples 128 --seq-len 2048}"
read -ra small <<<"${SMALL:-small --layers 8 --samples 16 --seq-len 512}"

# CUDA's libraries come from the node: from its toolkit, or from the wheels that PyTorch brought.
wheels=$(python3 -c 'import glob, sys; print(":".join(d for p in sys.path for d in glob.glob(p + "/nvidia/*/lib")))')
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${wheels:+$wheels:}${CUDA_HOME:-/usr/local/cuda}/lib64
export PATH=$programs:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mpirun=(mpirun --allow-run-as-root --oversubscribe --bind-to none)
bench=(python3 "$here/run.py" --programs "$programs" --keep "$work")
doctor=(gptq-dist doctor --device cuda)
summary=()

# step LIMIT NAME COMMAND...: the output is also left in $work/last.
step() {
  local limit=$(($1 < budget - SECONDS ? $1 : budget - SECONDS)) name=$2 verdict=ok
  echo "== $name"
  : >"$work/last"
  if ((limit < 5)); then
    verdict=FAILED name="$name (no time was left)"
  elif ! timeout --kill-after 3 $limit "${@:3}" 2>&1 | tee "$work/last"; then
    verdict=FAILED
  fi
  summary+=("$verdict: $name")
}

divergence() { awk '/^KL from/ { print $NF }' "$work/last"; }

step 60 "every operation against fp64, and NCCL on one rank" "${doctor[@]}"
step 30 "a small model on the CPU" "${bench[@]}" "${small[@]}" --device cpu --peer-python none
on_cpu=$(divergence)
step 30 "the same on the GPU" "${bench[@]}" "${small[@]}" --device cuda --peer-python none
step 5 "their losses agree within 2%" python3 -c "assert abs(${on_cpu:-0} / $(divergence) - 1) < 0.02"
step 45 "the same on two ranks, which share the card if there is one" \
  "${bench[@]}" "${small[@]}" --device cuda --peer-python none --ranks 2
step 90 "${large[0]}" "${bench[@]}" "${large[@]}" --device cuda --peer-python none
step 90 "${large[0]} in 12GiB" "${bench[@]}" "${large[@]}" --device cuda --peer-python none --gpu-memory 12GiB
step 90 "compute-sanitizer" compute-sanitizer --error-exitcode 1 "${doctor[@]}"
step 40 "NCCL between two ranks on one card, which pose as two hosts" \
  env CUDA_VISIBLE_DEVICES=0 NCCL_NET=Socket NCCL_SOCKET_IFNAME=lo NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 \
  "${mpirun[@]}" -np 1 env NCCL_HOSTID=first "${doctor[@]}" : -np 1 env NCCL_HOSTID=second "${doctor[@]}"
if python3 -c 'import llmcompressor' 2>/dev/null; then
  step "$budget" "${large[0]} beside llm-compressor" "${bench[@]}" "${large[@]}" --device cuda
else
  summary+=("skipped: llm-compressor is not installed")
fi

printf '%s\n' "== Summary" "${summary[@]}"
[[ ${summary[*]} != *FAILED* ]]
