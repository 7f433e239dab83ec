pvnfs-clone(1)

# NAME

pvnfs-clone - make writable shares from a snapshot

# SYNOPSIS

*pvnfs clone create* _TARGET_ _SNAPSHOT_ _NEW_SOURCE_++
*pvnfs clone list* _TARGET_++
*pvnfs clone flatten* _SOURCE_++
*pvnfs clone delete* _SOURCE_ [*--origin* _TARGET_]

# DESCRIPTION

A clone is a source that starts as a snapshot and holds only its own changes. It
needs its origin, and is *not plain files* until it is flattened. Any host that
can reach both may serve it, one at a time, while the origin keeps changing. It
can itself have snapshots and clones.

_TARGET_ is a running share's name, or a source. _SOURCE_ is the clone's own, and
no share may be serving it.

*create*
	_NEW_SOURCE_ is a new or empty directory outside the origin, on any kind of
	source. Its parent must exist.

*list*
	Prints each clone of _TARGET_'s snapshots.

*flatten*
	Copies everything into the clone's directory as plain files, and releases
	the snapshot. The clone must have no snapshots of its own. It is refused
	while a share may have left writes in a write-back log.

*delete*
	Discards the clone with its snapshots, and leaves its directory empty.

After a crash, run the same command again.

# OPTIONS

*--origin* _TARGET_
	Only release the snapshot, for a clone whose directory is gone.

*--dry-run*
	Say what *delete* would discard, and change nothing.

*--yes*
	Do not ask first.

*--credentials* _FILE_, *--sign*, *--seal*
	For an SMB source, as in *pvnfsd*(1). *--sign* and *--seal* refuse NFS, also as
	a clone's origin.

*--control* _SOCK_, *--json*
	See *pvnfs*(1).

# FILES

_.pvnfs/origin_
	In the clone: the source that it was made from. Edit it if that moves.

# SEE ALSO

*pvnfs*(1), *pvnfs-snapshot*(1), *pvnfs-takeover*(1)
