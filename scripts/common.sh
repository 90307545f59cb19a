# shellcheck shell=bash
# Functions that the project's scripts share.

SYSTEM_PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:$SYSTEM_PATH

say() { printf '%s: %s\n' "$0" "$*" >&2; }

die() {
    say "$@"
    exit 2
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        command -v sudo >/dev/null || die "sudo is missing, and this needs root: $*"
        sudo "$@"
    fi
}

# Prints the folder that cargo builds in.
target_folder() {
    cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/'
}

# Stops, with the remedy, unless an ordinary user can make namespaces.
require_user_namespaces() {
    local probe=(unshare --user --map-root-user --net --mount true)
    if ((EUID == 0)); then probe=(setpriv --reuid=65534 --regid=65534 --clear-groups "${probe[@]}"); fi
    "${probe[@]}" 2>/dev/null && return
    local switch=/proc/sys/kernel/apparmor_restrict_unprivileged_userns answer=
    if [[ -r $switch && $(<"$switch") == 1 ]]; then
        say "AppArmor keeps ordinary users from making user namespaces, as on Ubuntu 24.04."
        if [[ -t 0 ]]; then read -rp "Lift that restriction until the next boot? [y/N] " answer; fi
        [[ $answer == [yY]* ]] || die "to lift it until the next boot: echo 0 | sudo tee $switch"
        echo 0 | as_root tee "$switch" >/dev/null
    fi
    "${probe[@]}" || die "an ordinary user cannot make user namespaces here. See the sysctl" \
        "user.max_user_namespaces; in a container, see its seccomp profile."
}

# sealed COMMAND...: runs it as root of new namespaces, whose network has no route out.
# Whatever it starts ends with it.
sealed() {
    local user=()
    if ((EUID != 0)); then user=(--user --map-root-user); fi
    setpriv --pdeathsig KILL unshare "${user[@]}" --net --mount --ipc --pid --mount-proc --kill-child "$@"
}

# Inside `sealed`: gives NAME a public-looking address, served by this namespace's own sockets.
# A local route, unlike an interface address, passes the proxy's address guard.
# Usage: mock_hosts SCRATCH_FOLDER ADDRESS NAME...
mock_hosts() {
    ip link set lo up
    ip route add local "$2" dev lo
    echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
    printf '127.0.0.1 localhost %s\n%s\n' "$HOSTNAME" "${*:2}" >"$1/hosts"
    chmod 644 "$1/hosts"
    mount --bind "$1/hosts" /etc/hosts
}
