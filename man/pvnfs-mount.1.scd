pvnfs-mount(1)

# NAME

pvnfs-mount - mount a source on the host

# SYNOPSIS

*pvnfs mount* _SOURCE_ _DIR_ [*--foreground*] [_DAEMON OPTION_...]

# DESCRIPTION

Mounts _SOURCE_ through FUSE and the same stack that serves guests, with a daemon
of its own, and returns once it is mounted. The daemon then logs to syslog.

Root's mount is open to all users, with *nosuid* and *nodev*, and ends with
*umount* _DIR_. A plain user's is private, and ends with *fusermount3 -u* _DIR_.

# OPTIONS

Options follow _DIR_, which must exist. Those not listed here go to *pvnfsd*(1);
with *--control* _SOCK_, *pvnfs-status*(1) can ask about the mount.

*--foreground*
	Stay until it is unmounted, and keep logging to stderr.

# SEE ALSO

*pvnfs*(1), *pvnfsd*(1)
