#!/usr/bin/env bash
# Runs a program on two hosts made of network namespaces, one rank each. The second cannot see the current folder.
# Usage: two_hosts.sh MPIRUN PROGRAM ARGUMENTS...
set -euo pipefail
unset OMPI_MCA_oob_tcp_if_include  # the other tests keep to the loopback interface
script=$(realpath "$0")

if [[ $1 == 10.77.0.2 ]]; then  # mpirun calls this script in place of ssh
  shift
  exec nsenter --net=/run/netns/second unshare --mount --uts sh -c \
    "hostname second && mount -t tmpfs none '$PWD' && cd '$PWD' && echo the second host sees \$(ls | wc -l) files >&2 && $*"
fi
[[ -n ${IN_FIRST_HOST:-} ]] || IN_FIRST_HOST=1 exec unshare --net --mount "$script" "$@"

# By name, in a private /run/netns. In a container, /proc/PID can be another process than PID.
mkdir -p /run/netns
mount -t tmpfs none /run/netns
ip netns add second
ip link add first type veth peer name second netns second
sh -c 'ip link set lo up && ip address add 10.77.0.1/24 dev first && ip link set first up'
nsenter --net=/run/netns/second sh -c 'ip link set lo up && ip address add 10.77.0.2/24 dev second && ip link set second up'

"$1" --allow-run-as-root --bind-to none --host 10.77.0.1,10.77.0.2 --mca plm_rsh_agent "$script" --mca btl self,tcp "${@:2}"
