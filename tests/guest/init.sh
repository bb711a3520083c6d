#!/busybox sh
# shellcheck shell=dash
# A guest's init: mounts the host's root read-only, switches to it and starts the agent.
set -e
/busybox mkdir /bin /host
/busybox --install -s /bin
export PATH=/bin

for module in /modules/*; do insmod "$module"; done
mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose root /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t debugfs debugfs /host/sys/kernel/debug
mount -t devtmpfs devtmpfs /host/dev
mount -t tmpfs tmpfs /host/run
mkdir /host/run/bin /host/run/shared /host/dev/shm
mount -t 9p -o trans=virtio,msize=512000 shared /host/run/shared
ln -s /proc/self/fd /host/dev/fd

# The stock modules are in the cache, not in /lib/modules; this wrapper passes their path.
cp /modprobe /agent /host/run/bin
echo /run/bin/modprobe >/host/proc/sys/kernel/modprobe

# NICs share a subnet, so each must answer ARP for its own address only.
echo 1 >/host/proc/sys/net/ipv4/conf/all/arp_ignore
echo 2 >/host/proc/sys/net/ipv4/conf/all/arp_announce

ulimit -l unlimited
export PATH=/run/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/run TMPDIR=/run
exec /busybox switch_root /host /bin/sh /run/bin/agent
