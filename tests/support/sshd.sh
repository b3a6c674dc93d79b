# shellcheck shell=bash
# Throwaway SSH servers for scripts. Sourcing this makes $work, which goes, with the servers, when the script ends.

work=$(mktemp -d)
servers=()
trap 'kill "${servers[@]}" 2>/dev/null || true; rm -rf "$work"' EXIT

ssh-keygen -q -t ed25519 -N '' -f "$work/host_key"
ssh-keygen -q -t ed25519 -N '' -f "$work/identity"
cat >"$work/sshd_config" <<END
HostKey $work/host_key
AuthorizedKeysFile $work/identity.pub
PidFile none
StrictModes no
UsePAM no
Subsystem sftp internal-sftp
SetEnv HOME=$work
END
printf 'launch: {ssh_config: /dev/null}\nnodes:\n' >"$work/nodes.yml"
# As root, sshd insists on the folder that its service would have made.
((EUID != 0)) || mkdir -p /run/sshd

# add_host ADDRESS WORKERS [WRAPPER...]: starts a server, through the wrapper, and adds it to $work/nodes.yml.
add_host() {
  local address=$1 workers=$2 port log
  for _ in 1 2 3; do
    port=$((10000 + RANDOM % 10000))
    log=$(mktemp "$work/sshd.XXXXXX")
    "${@:3}" /usr/sbin/sshd -D -e -f "$work/sshd_config" -o "ListenAddress=$address:$port" 2>"$log" &
    while kill -0 $! 2>/dev/null; do
      if grep -q 'Server listening' "$log"; then
        servers+=($!)
        echo "[$address]:$port $(<"$work/host_key.pub")" >>"$work/known_hosts"
        echo "  - {host: $address, port: $port, workers: $workers, identity: identity, known_hosts: known_hosts}" \
          >>"$work/nodes.yml"
        return
      fi
      sleep 0.02
    done
  done
  cat "$log" >&2
  return 1
}

# add_linked_hosts [RATE]: two hosts of one worker each, with a link of that rate between them. The first is this
# script's own network namespace, which must be a new one.
add_linked_hosts() {
  local second host number pid
  unshare --net sleep infinity &
  second=$!
  servers+=("$second")
  until [[ $(readlink "/proc/$second/ns/net") != "$(readlink /proc/self/ns/net)" ]]; do sleep 0.02; done
  ip link add name wire type veth peer name wire netns "$second"
  for host in "1 $$" "2 $second"; do
    read -r number pid <<<"$host"
    nsenter --net --target "$pid" sh -ec "ip link set lo up; ip address add 10.9.0.$number/24 dev wire
      ip link set wire up; ${1:+tc qdisc add dev wire root tbf rate $1 burst 128kb latency 200ms}"
    add_host "10.9.0.$number" 1 nsenter --net --target "$pid"
  done
}
