# shellcheck shell=sh disable=SC2154  # /init sets the variables, and sources this file

mountroot() {
    modprobe -q -a virtio_pci virtio_mmio virtiofs
    wait_for_udev 10
    mode=rw
    [ "$readonly" != y ] || mode=ro
    until mount.pvnfs "${ROOT#pvnfs:}" "$rootmnt" -o "$mode,${ROOTFLAGS#-o }"; do
        panic "Cannot mount the share '${ROOT#pvnfs:}' as the root. Does a virtiofs device have that tag?"
    done
}
