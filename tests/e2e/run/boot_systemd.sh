#!/bin/sh
# Boots this machine's systemd as a container runtime would: as PID 1 of its own namespaces, in
# fresh cgroups beneath the caller's, with the machine read-only and no unit but those in /run/units.
set -eu

if [ $$ != 1 ]; then
    findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS >/run/hierarchies
    while read -r target kind options; do
        own=$(awk -F: -v kind="$kind" -v options=",$options," '
            kind == "cgroup2" ? $2 == "" : $2 != "" && index(options, "," $2 ",") { print $3 }
        ' /proc/self/cgroup)
        folder=$target$own/$1
        mkdir "$folder"
        echo "$folder" >>/run/cgroups
        for file in cpuset.cpus cpuset.mems; do
            [ ! -e "$folder/$file" ] || cat "$folder/../$file" >"$folder/$file"
        done
        echo $$ >"$folder/cgroup.procs"
    done </run/hierarchies
    exec unshare --cgroup --uts --mount --pid --mount-proc --kill-child sh "$0"
fi

umount -R /sys/fs/cgroup
mount -t tmpfs tmpfs /sys/fs/cgroup
while read -r target kind options; do
    mkdir -p "$target"
    mount -t "$kind" -o "$options" "$kind" "$target"
done </run/hierarchies

mkdir /run/dev
mount -t tmpfs tmpfs /run/dev
(cd /dev && cp -a null zero full random urandom tty /run/dev)
mount --move /run/dev /dev
mount --bind /proc/sys /proc/sys
for folder in / /sys /proc/sys; do
    mount -o remount,bind,ro "$folder"
done

exec setpriv --bounding-set=-sys_time,-sys_module,-sys_boot,-sys_rawio,-syslog,-audit_control \
    env -i container=test SYSTEMD_UNIT_PATH=/run/units:/run/systemd/transient \
    SYSTEMD_GENERATOR_PATH=/run/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/none \
    /lib/systemd/systemd --unit=idle.target --log-target=null --show-status=no
