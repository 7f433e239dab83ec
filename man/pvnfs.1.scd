pvnfs(1)

# NAME

pvnfs - check sources, boot guests on them, and manage a running pvnfsd

# SYNOPSIS

*pvnfs* _COMMAND_ [_ARGUMENTS_]++
*pvnfs* *--help* | *--version*

# DESCRIPTION

pvnfs gives a virtual machine a NAS through the guest's stock virtiofs driver.
*pvnfsd*(1) serves the guests, and *pvnfs* does everything else. Each command
takes *--help*.

# COMMANDS

*pvnfs-check*(1)
	Tell whether a source will work, without writing to it.

*pvnfs-run*(1)
	Boot a throwaway guest on a share and run a command in it.

*pvnfs-mount*(1)
	Mount a source on the host.

*pvnfs-share*(1)
	Add, remove and list a running daemon's shares, and set guests up on them.

*pvnfs-restart*(1)
	Replace a running daemon with the installed one, under its guests.

*pvnfs-status*(1)
	Show each share's state and waiting requests.

*pvnfs-stats*(1)
	Show each share's counters.

*pvnfs-top*(1)
	Watch what each share is doing.

*pvnfs-metrics*(1)
	Give the counters to Prometheus.

*pvnfs-cache*(1)
	Inspect, fill, drain and check the host's cache.

*pvnfs-snapshot*(1)
	Make, compare, roll back to and delete snapshots.

*pvnfs-clone*(1)
	Make writable shares from a snapshot.

*pvnfs-takeover*(1)
	Take the right to write from a dead host's share.

*pvnfs-bench*(1)
	Measure a share, a virtual disk or a source at native speed.

*pvnfs-bench-compare*(1)
	Compare pvnfs with its alternatives, and write a report.

*pvnfs-trace*(1)
	Record, import, analyse and replay workloads.

# COMMON OPTIONS

*--control* _SOCK_
	For commands that talk to a daemon: its control socket. Only the daemon's
	owner and root may use it.

*--json*
	For commands that report: print one JSON object, which has *"schema": 1*.

*--dry-run*, *--yes*
	For commands that discard data, and so ask first: only say what would be
	discarded, or do not ask.

# ENVIRONMENT

*PVNFS_CONTROL*
	The default for *--control*. Without it, _/run/pvnfs/control.sock_.

*PVNFS_CREDENTIALS*
	The default for *--credentials*, the file with an SMB source's log-in.

*PVNFS_DAEMON*
	The daemon that *run* and *mount* start. Without it, the *pvnfsd* beside
	*pvnfs*, or else the one on *PATH*.

# EXIT STATUS

0 on success, 1 on failure and 2 on wrong usage. Errors and progress go to
stderr.

# SEE ALSO

*pvnfsd*(1), *pvnfs.conf*(5)

The manual is in _share/doc/pvnfs_, under _/usr_ or _/usr/local_.
