pvnfs-takeover(1)

# NAME

pvnfs-takeover - take the right to write from a dead host's share

# SYNOPSIS

*pvnfs takeover* _SOURCE_

# DESCRIPTION

Only one share at a time may write to a clone, or to a source with snapshots. A
daemon that restarts on the same host gets that right back by itself. This frees
it when the holder's host has died, so that a share can start elsewhere.

A holder that is still running refuses every change from then on. What it has
not yet written, including its write-back log, never reaches the source.

# OPTIONS

*--dry-run*
	Say what would be discarded, and change nothing.

*--yes*
	Do not ask first.

*--credentials* _FILE_, *--sign*, *--seal*
	For an SMB source, as in *pvnfsd*(1). *--sign* and *--seal* refuse NFS, also as
	a clone's origin.

*--control* _SOCK_, *--json*
	See *pvnfs*(1).

# SEE ALSO

*pvnfs*(1), *pvnfs-snapshot*(1), *pvnfs-clone*(1)
