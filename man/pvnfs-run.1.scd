pvnfs-run(1)

# NAME

pvnfs-run - boot a throwaway guest on a share

# SYNOPSIS

*pvnfs run* _SOURCE_ [_OPTION_...] [*--* _COMMAND_...]++
*pvnfs run* *--attach* _SOCKET_ [_OPTION_...] [*--* _COMMAND_...]

# DESCRIPTION

Starts a daemon for _SOURCE_, boots a guest with the share at _/mnt_ and the
host's programs read-only, and runs _COMMAND_ or a shell there as root. It needs
QEMU, and root only where an NFS server insists on a reserved port. The guest can
read every file that you can, so it is no sandbox.

# OPTIONS

Other options go to *pvnfsd*(1), and must follow _SOURCE_.

*--attach* _SOCKET_
	Mount the share of a running daemon. Shares go to _/mnt_, _/mnt2_ and so on,
	up to 16.

*--kernel* _KERNEL_
	*6.12* (the default) or *6.1*, fetched from Debian once; or an image's path.

*--cpus* _N_
	1 to 64 (2).

*--queues* _N_
	Request queues of each share, 1 to 64 (one for each CPU).

*--memory* _SIZE_
	At least 256M (1G).

*--timeout* _SECONDS_
	Fail if the guest has not finished by then.

*--accel* *kvm*|*tcg*
	By default KVM if a trial boot works, and emulation otherwise.

*--qemu-arg* _WORD_
	Add one word to QEMU's command line.

*--verbose*
	Show the guest's console and the daemons' logs as they are written.

# EXIT STATUS

That of _COMMAND_; 128 + _N_ if signal _N_ killed it; 126 or 127 if it could not
be run. 1 if the source, the guest or a daemon failed, and 2 on wrong usage.

# FILES

_~/.cache/pvnfs_
	The guest kernels. Remove one to get a newer one.

# SEE ALSO

*pvnfs*(1), *pvnfsd*(1)
