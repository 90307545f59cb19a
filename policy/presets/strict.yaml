# Inspects all HTTPS, blocks secrets instead of masking them, hides .env files, and refuses risky commands
network: {mode: enforce, default: deny, inspect: all}
dlp: {output: block, requests: block, responses: redact}
audit: {on_full: refuse}
filesystem:
  hide: [.env, .env.*]
commands:
  deny:
    - id: strict:ssh
      name: [ssh, scp, sftp, sshpass, autossh, ssh-copy-id, mosh]
      reason: what goes over SSH cannot be scanned
    - id: strict:network-tools
      name: [nc, ncat, netcat, socat, telnet, ftp, nmap, masscan, tcpdump]
      reason: it is a raw network tool
    - id: strict:kill
      name: [kill, pkill, killall, skill]
      reason: it ends other processes
    - id: strict:administration
      name: [systemctl, systemd-run, service, shutdown, reboot, halt, poweroff, mount, umount, fdisk, parted,
        mkfs, mkfs.*, iptables, ip6tables, nft, modprobe, insmod, rmmod, useradd, userdel, usermod, passwd,
        chroot, nsenter, crontab]
      reason: it administers the machine
    - id: strict:recursive-rm
      name: rm
      args: (^| )(-[a-zA-Z]*[rR]|--r)
      reason: it deletes whole folders
