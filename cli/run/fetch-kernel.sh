#!/bin/sh
# Usage: fetch-kernel.sh PACKAGE DIR
#
# Unpacks the kernel that Debian's metapackage PACKAGE stands for into DIR, without root, and links
# DIR/kernel to its image. This script is embedded in pvnfs.
set -eu
package=$1 target=$2 work=$2.partial
PATH=$PATH:/usr/sbin:/sbin

exec 9>"$target.lock"
flock 9
[ ! -e "$target/kernel" ] || exit 0
trap 'rm -rf "$work"' EXIT
trap 'exit 1' TERM
rm -rf "$work" "$target"
mkdir -p "$work/lists/partial"
cd "$work"

download() {
    image=$(apt-cache "$@" depends "$package" | sed -n 's/^ *Depends: \(linux-image-\)/\1/p')
    [ "$image" ] && apt-get -qq "$@" download "$image"
}

# The machine's package lists may be missing or stale, and only root can refresh those.
if ! download; then
    set -- -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD"
    apt-get -qq "$@" update
    download "$@"
fi
version=${image#linux-image-}
dpkg-deb --extract ./*.deb tree
cd tree
[ -e lib ] || ln -s usr/lib lib
depmod --basedir . "$version"

# An emulated guest spends a third of its boot decompressing the kernel, so do that here. The boot
# header says where the payload is; its last four bytes are a length, not compressed data.
packed=boot/vmlinuz-$version plain=boot/vmlinux-$version
header() { od -An -j"$1" -N"$2" -tu"$2" "$packed"; }
start=$((($(header 497 1) + 1) * 512 + $(header 584 4)))
tail -c +$((start + 1)) "$packed" | head -c $(($(header 588 4) - 4)) >../payload
if grep -q '^CONFIG_PVH=y' "boot/config-$version" &&
    { zstd -dc <../payload >"$plain" || lz4 -dc <../payload >"$plain"; }; then
    ln -s "$plain" kernel
else
    ln -s "$packed" kernel
fi
mv -T "$work/tree" "$target"
