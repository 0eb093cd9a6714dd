#!/usr/bin/env bash
# Runs a command beside a real one-node Slurm of its own, in slurm/ under the current folder. Needs root.
# Everything lives in new namespaces, so no port is taken on the host and no process outlasts the command.
set -euo pipefail
[[ -n ${IN_SLURM_HOST:-} ]] || IN_SLURM_HOST=1 exec unshare --net --uts --pid --mount-proc --kill-child "$0" "$@"

hostname localhost
mount -t tmpfs none /dev/shm  # Open MPI names its segments by host and job, which two such clusters share
ip link set lo up
# Slurm resolves no name on a host that has only the loopback address.
ip link add first type veth peer name second
ip address add 10.77.0.1/24 dev first
ip link set first up

home=$PWD/slurm
mkdir -p "$home"/{state,spool,tmp}
head -c 128 /dev/urandom >"$home/key"
munged --force --key-file="$home/key" --socket="$home/munge" --pid-file="$home/munge.pid" --log-file="$home/munge.log" \
  --seed-file="$home/munge.seed" 2>/dev/null

export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
MailProg=/bin/true
TmpFS=$home/tmp
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=localhost Default=YES
CONF
slurmctld
slurmd
for _ in {1..300}; do
  [[ $(sinfo --noheader --format=%T 2>/dev/null) == idle ]] && break
  sleep 0.1
done
export TMPDIR=$home/tmp OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self,vader OMPI_MCA_mpi_yield_when_idle=1
"$@"
