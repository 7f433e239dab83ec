pvnfs-snapshot(1)

# NAME

pvnfs-snapshot - make, compare, roll back to and delete snapshots of a share

# SYNOPSIS

*pvnfs snapshot create* _TARGET_ _NAME_ [*--full*] [*--shared*]++
*pvnfs snapshot list* _TARGET_++
*pvnfs snapshot diff* _TARGET_ _NAME_ [_NAME_]++
*pvnfs snapshot rollback*|*delete*|*verify* _TARGET_ _NAME_++
*pvnfs snapshot prune* _TARGET_ *--keep* _N_

# DESCRIPTION

A snapshot is one instant across all of a share's files: what a power cut would
have left. The live files stay plain files, and old data is saved in _.pvnfs_ at
the top of the source. Guests read a snapshot at _.snapshots/NAME_, and
*pvnfsd*(1) serves one by itself with *--snapshot*.

_TARGET_ is a running share's name, or a source that no daemon is serving. Write
a relative directory as _./DIR_.

*create*
	_NAME_ is 1 to 128 letters, digits and *.\_-+:@*, and starts with a letter or
	digit. What the guest has not yet sent is no part of the snapshot, so run
	*sync* or checkpoint the application first.

*list*
	Prints each snapshot, oldest first, with the space that it holds and the
	number of its clones.

*diff*
	Prints each path that was added (*A*), deleted (*D*) or modified (*M*) since the
	snapshot, or up to a second one.

*rollback*
	Prints that list, asks, and makes the live files the same as the snapshot.
	Newer snapshots stay. It is refused while a guest has the share mounted.
	If it stops part of the way, the files are not served until it is run again
	or the share restarts and finishes it.

*delete*
	Frees the snapshot's space. It is refused while a clone needs the snapshot.

*prune*
	Keeps the newest _N_ and those that clones need, and deletes the rest.

*verify*
	Names the files that were changed behind the daemon's back or whose saved data
	is missing, and exits 1 if there are any. Reading such a file in the snapshot
	gives an I/O error.

While a source has instant snapshots, only one share may write to it, and no
other client should.

# OPTIONS

*--full*
	Make an independent copy, on the server if it can copy.

*--shared*
	Other clients write to this source, so allow only *--full*. The source does
	not remember it. Implied by a running share's own *--shared*.

*--keep* _N_
	How many snapshots *prune* leaves.

*--dry-run*
	Say what *rollback*, *delete* or *prune* would discard, and change nothing.
	A JSON report then has *"dry_run": true*.

*--yes*
	Do not ask first.

*--credentials* _FILE_, *--sign*, *--seal*
	For an SMB source, as in *pvnfsd*(1). *--sign* and *--seal* refuse NFS, also as
	a clone's origin.

*--control* _SOCK_, *--json*
	See *pvnfs*(1).

# EXAMPLES

Restore one file from a share that is running:

```
pvnfs mount nfs://filer/vol/pg1 /mnt --snapshot monday
cp /mnt/postgresql.conf .
umount /mnt
```

# SEE ALSO

*pvnfs*(1), *pvnfs-clone*(1), *pvnfs-takeover*(1), *pvnfsd*(1)
