#!/usr/bin/env bash
# slurm-cluster.sh FOLDER NODES: runs a Slurm cluster of node1, node2, ... on this machine's
# loopback interface, until it is killed. Clients need SLURM_CONF=FOLDER/slurm.conf.
# It needs Debian's slurmctld, slurmd, slurm-client and munge, and changes nothing outside FOLDER.
set -euo pipefail
PATH=$PATH:/usr/sbin

# Slurm listens on the address of the machine's name. If that is public, use a private name.
address=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }') || true
if [[ $address != 127.* ]]; then
  exec unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$0" "$@"
fi

mkdir -p "$1/state"
folder=$(realpath "$1")
nodes=$2
export SLURM_CONF=$folder/slurm.conf

read -ra ports < <(python3 - $((nodes + 1)) <<'PYTHON'
import socket, sys
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
print(*(each.getsockname()[1] for each in sockets))
PYTHON
)

cat >"$SLURM_CONF" <<CONF
ClusterName=kvgate
SlurmctldHost=$(hostname -s)($address)
SlurmctldPort=${ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/%n.pid
SlurmdSpoolDir=$folder/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
ReturnToService=2
PartitionName=all Nodes=ALL Default=YES
CONF
for ((node = 1; node <= nodes; node++)); do
  echo "NodeName=node$node NodeAddr=$address Port=${ports[node]} CPUs=1"
done >>"$SLURM_CONF"

trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
(umask 077 && head -c 1024 /dev/urandom >"$folder/munge.key")
munged --foreground --force --key-file "$folder/munge.key" --socket "$folder/munge.socket" \
  --pid-file "$folder/munge.pid" --seed-file "$folder/munge.seed" &
until [[ -S $folder/munge.socket ]]; do kill -0 $! && sleep 0.1; done
slurmctld -D -c &
for ((node = 1; node <= nodes; node++)); do
  slurmd -D -N "node$node" &
done
wait -n
