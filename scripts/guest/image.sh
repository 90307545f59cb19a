# shellcheck shell=bash disable=SC2154
# Makes the guest's disk for scripts/test-kernels, which sets $arch, $native, $cache and $tools.
# Packages are only unpacked, so this needs no root and runs no program of the guest's architecture.

GUEST_PACKAGES=(
    base-files base-passwd bash dash coreutils diffutils findutils grep sed mawk tar gzip libc-bin
    ncurses-base hostname util-linux mount bsdutils procps kmod iproute2 nftables apparmor
    systemd dbus dbus-user-session libpam-systemd
    curl git openssl openssh-client python3 perl bubblewrap socat jq sudo busybox tmux
)

# once FOLDER COMMAND...: unless FOLDER exists, has COMMAND fill it, through $into.
once() {
    [[ ! -d $1 ]] || return 0
    local into=$1.partial
    say "unpacking ${1##*/}"
    rm -rf "$into"
    mkdir -p "$into"
    "${@:2}"
    mv "$into" "$1"
}

# Runs a command with the unpacked tools at hand.
tool() {
    local libraries=("$tools"/usr/lib/*-linux-gnu)
    PATH=$tools/usr/bin:$tools/usr/sbin:$PATH LD_LIBRARY_PATH=${libraries[0]} \
        QEMU_MODULE_DIR=${libraries[0]}/qemu "$@"
}

# own_apt ARCH PROGRAM ARGUMENTS...: apt with the machine's sources, and lists of its own.
own_apt() {
    local state=$cache/apt-$1
    local options=(
        -qq -o "Dir::State::lists=$state/lists" -o "Dir::Cache=$state" -o Dir::State::status=/dev/null
        -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
    )
    if [[ ! -e $scratch/updated-$1 ]]; then
        mkdir -p "$state"/{lists,archives}/partial
        apt-get "${options[@]}" update >&2
        touch "$scratch/updated-$1"
    fi
    "$2" "${options[@]}" "${@:3}"
}

# unpack ARCH PACKAGE...: unpacks just these in $into, with /bin, /sbin and /lib merged into /usr.
unpack() {
    local name package
    for name in bin sbin lib lib64; do
        mkdir -p "$into/usr/$name"
        ln -s "usr/$name" "$into/$name"
    done
    (($# > 1)) || return 0
    mkdir "$into/debs"
    (cd "$into/debs" && own_apt "$1" apt-get download "${@:2}")
    for package in "$into"/debs/*.deb; do
        dpkg-deb --fsys-tarfile "$package" |
            tar -x -C "$into" --keep-directory-symlink --exclude='./usr/share/'{doc,man,locale}
    done
    rm -r "$into/debs"
}

# needed ARCH ARGUMENTS...: prints the packages that apt would install.
needed() {
    own_apt "$1" apt-get install --simulate --no-install-recommends "${@:2}" | awk '$1 == "Inst" { print $2 }'
}

# Unpacks programs for this machine, with the libraries that it lacks.
unpack_missing() {
    local packages
    packages=$(needed "$native" -o Dir::State::status=/var/lib/dpkg/status "$@")
    # shellcheck disable=SC2086
    unpack "$native" $packages
}

unpack_kernel() {
    local series=linux-image-$1-cloud-$arch package
    package=$(own_apt "$arch" apt-cache depends "${series/-6.1-/-}" | awk '$1 == "Depends:" { print $2 }')
    [[ $package == "linux-image-$1."* ]] || die "apt offers no Linux $1 here, as it does on Debian 12"
    unpack "$arch" "$package"
    # The package's own link to kmod is an absolute one.
    tool bash -c 'exec -a depmod kmod "$@"' - --basedir "$into" "${package#linux-image-}"
}

# Unpacks the guest's system, and does what the packages' own scripts would have.
unpack_system() {
    local packages
    packages=$(needed "$arch" "${GUEST_PACKAGES[@]}")
    # shellcheck disable=SC2086
    unpack "$arch" $packages
    (
        cd "$into" || exit
        cp usr/share/base-passwd/passwd.master etc/passwd
        cp usr/share/base-passwd/group.master etc/group
        printf '%s\n' 'messagebus:*:100:100::/:/bin/false' 'tester:*:1000:1000::/home/tester:/bin/bash' >>etc/passwd
        printf '%s\n' 'tester:*:1000:' >>etc/group
        cp usr/share/libc-bin/nsswitch.conf etc
        echo '127.0.0.1 localhost' >etc/hosts
        echo 'nameserver 127.0.0.1' >etc/resolv.conf
        tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
        printf '%s\n' {account,auth,session}' required pam_permit.so' >etc/pam.d/other
        echo 'session required pam_systemd.so' | tee etc/pam.d/systemd-user >etc/pam.d/login
        rm etc/pam.d/sudo
        echo 'tester ALL=(ALL) NOPASSWD: SETENV: ALL' >etc/sudoers.d/tester
        # Each of these would add a second to the boot.
        find usr/lib/systemd/{system-generators,system/sysinit.target.wants} ! -type d \
            ! -name systemd-sysctl.service ! -name systemd-journald.service -delete
        ln -s mawk usr/bin/awk
        ln -s which.debianutils usr/bin/which
        rmdir var/run && ln -s /run var/run
        mkdir -p etc/ssl/certs srv usr/local/bin
        # Where the versions match, this saves the guest from compiling at each start.
        python3 -m compileall -q usr/lib/python3.* >/dev/null || true
    )
}

# make_disk FILE KERNEL TESTS JOB: the tests expect the checkout and the build where they are here.
make_disk() {
    local root=$scratch/root build=${3%/deps/*} name
    rm -rf "$root" "$1"
    cp -al "$cache/system-$arch" "$root"
    cp -al "$2/usr/lib/modules" "$root/usr/lib"
    mkdir -p "$root$PWD" "$root$build"
    git ls-files -z Cargo.toml tests fixtures | xargs -0 cp -P --parents -t "$root$PWD"
    for name in egressd sandbox-launch; do
        cp "$build/$name" "$root$build"
        ln "$root$build/$name" "$root/usr/local/bin"
    done
    cp "$3" "$root/usr/local/bin/e2e"
    cp scripts/guest/{checks,prepare} "$root/usr/local/bin"
    cp scripts/guest/job.service "$root/etc/systemd/system"
    cp scripts/guest/main-tests "$root/etc"
    cp deploy/apparmor/egressd "$root/etc/apparmor.d"
    printf '%s\n' "$4" >"$root/etc/job"
    chmod -R go+rX "$root"
    # The files must be root's.
    local as_owner=()
    ((EUID == 0)) || as_owner=(unshare --map-root-user)
    tool "${as_owner[@]}" mke2fs -q -t ext4 -O ^has_journal -d "$root" "$1" 4G >/dev/null
}
