#!/usr/bin/env bash
# Quantizes a model in a Slurm job, which goes back into the queue whenever it is stopped before it is done.
# Usage: sbatch [--nodes N] [--time T] [OTHER OPTIONS...] quantize.sbatch MODEL [OPTIONS OF 'gptq-dist quantize'...]
#
# Ask for one task for each GPU, as in: --ntasks-per-node 4 --gpus-per-node 4 --cpus-per-task 8
#
#   GPTQ_DIST          the program [gptq-dist, from PATH]
#   GPTQ_LAUNCHER      srun or mpirun [srun]
#   GPTQ_MAX_RESTARTS  how often the job may go back into the queue [20]
#
#SBATCH --job-name=gptq-dist
#SBATCH --output=gptq-dist-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
set -uo pipefail

readonly stopped=75
restarts=${SLURM_RESTART_COUNT:-0}
launcher_process=
warned=

# The warning reaches this shell alone.
# shellcheck disable=SC2317  # the trap calls it
forward_warning() {
  warned=1
  [[ -z $launcher_process ]] || kill -USR1 "$launcher_process"
}
trap forward_warning USR1
trap : TERM # the ranks get their own, and their exit code is wanted

case ${GPTQ_LAUNCHER:-srun} in
  # Every rank sees all of its node's GPUs, which NCCL needs for direct transfers, and picks its own.
  srun) launcher=(srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" ${SLURM_JOB_GPUS:+--gpu-bind=none}) ;;
  mpirun) launcher=(mpirun --bind-to none) ;;
  *) echo "error: GPTQ_LAUNCHER must be srun or mpirun" >&2 && exit 2 ;;
esac

# Slurm sets this itself from 23.02 on.
if [[ -z ${SLURM_JOB_END_TIME:-} ]]; then
  SLURM_JOB_END_TIME=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$SLURM_JOB_ID" --format=%e)
  export SLURM_JOB_END_TIME
fi

echo "Job $SLURM_JOB_ID, run $((restarts + 1)), on $SLURM_JOB_NODELIST at $(date)" >&2
"${launcher[@]}" "${GPTQ_DIST:-gptq-dist}" quantize "$@" &
launcher_process=$!
# A signal ends 'wait' early, with no exit code of the launcher's.
while kill -0 "$launcher_process" 2>/dev/null; do wait "$launcher_process"; done
wait "$launcher_process"
code=$?

# A program that is warned before it can listen dies of the warning.
[[ -n $warned && $code -gt 128 ]] && code=$stopped
((code == stopped)) || exit "$code"
if [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) != RUNNING ]]; then
  echo "Slurm has ended the job, so it does not requeue itself." >&2
elif ((restarts >= ${GPTQ_MAX_RESTARTS:-20})); then
  echo "The job has been restarted $restarts times, which is GPTQ_MAX_RESTARTS." >&2
else
  echo "Going back into the queue." >&2
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $stopped
