# shellcheck shell=bash disable=SC2154  # The script that sources this file has sourced scripts/common.sh.
# A throwaway Slurm cluster of two nodes, from Debian's packages.

slurm=$cache/slurm

# The packages are unpacked and not installed, since installing them would start system services.
unpack_slurm() {
  [[ ! -d $slurm ]] || return 0
  local packages=(slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge) lacking draft file
  apt-get -q -o DPkg::Lock::Timeout=300 update >&2 || say "warning: apt-get update failed"
  mapfile -t lacking < <(apt-get install --simulate --no-install-recommends "${packages[@]}" | awk '/^Inst/ {print $2}')
  mkdir -p "$cache"
  draft=$(mktemp -d "$slurm.XXXXXX")
  (cd "$draft" && apt-get -q -o APT::Sandbox::User=root download "${packages[@]}" "${lacking[@]}" >&2)
  for file in "$draft"/*.deb; do dpkg --extract "$file" "$draft"; done
  rm "$draft"/*.deb
  # Debian makes these names when it installs the packages.
  for file in "$draft"/usr/sbin/*-wlm; do
    [[ ! -e $file ]] || ln -s "${file##*/}" "${file%-wlm}"
  done
  mv "$draft" "$slurm"
}

# eventually WHAT COMMAND...: waits until the command succeeds.
eventually() {
  local deadline=$((SECONDS + 60))
  until "${@:2}"; do
    if ((SECONDS > deadline)); then
      tail -n 20 "$work"/*.log "$work"/*.out >&2 || true
      fail "gave up waiting for $1"
    fi
    sleep 0.1
  done
}

nodes_are_idle() { [[ $(sinfo --noheader --format='%D %t' 2>/dev/null) == '2 idle' ]]; }

# The caller is the first process of new process, mount, network and host name namespaces, and becomes node1.
start_cluster() {
  local libraries=("$slurm"/usr/lib/*/slurm-wlm) second
  export PATH=$slurm/usr/bin:$slurm/usr/sbin:$PATH SLURM_CONF=$work/slurm.conf
  export LD_LIBRARY_PATH=${libraries[0]}:${libraries[0]%/*}

  printf '127.0.0.1 localhost\n10.9.0.1 node1\n10.9.0.2 node2\n' >"$work/hosts"
  mount --bind "$work/hosts" /etc/hosts
  hostname node1
  unshare --net --uts sh -c "hostname node2; touch '$work/ready'; exec sleep infinity" &
  second=$!
  eventually "the second node" test -e "$work/ready"
  ip link add name wire type veth peer name wire netns "$second"
  ip address add 10.9.0.1/24 dev wire
  ip link set wire up
  ip link set lo up
  nsenter --net --target "$second" sh -ec 'ip address add 10.9.0.2/24 dev wire; ip link set wire up; ip link set lo up'

  mkdir "$work"/{state,node1,node2}
  cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
# A requeued job waits until its credential has expired.
AuthInfo=socket=$work/munge.socket,cred_expire=5
PluginDir=${libraries[0]}
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/%n
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node[1-2] CPUs=4
PartitionName=all Nodes=ALL Default=YES
END
  mungekey --create --keyfile="$work/munge.key"
  munged --foreground --force --socket="$work/munge.socket" --key-file="$work/munge.key" \
    --pid-file="$work/munge.pid" --seed-file="$work/munge.seed" &>"$work/munge.log" &
  eventually munged test -S "$work/munge.socket"
  slurmctld -D &>"$work/slurmctld.log" &
  slurmd -D -d "$slurm/usr/sbin/slurmstepd" &>"$work/node1.log" &
  nsenter --net --uts --target "$second" slurmd -D -d "$slurm/usr/sbin/slurmstepd" &>"$work/node2.log" &
  eventually "the nodes" nodes_are_idle
}
