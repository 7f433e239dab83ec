pvnfs-cache(1)

# NAME

pvnfs-cache - inspect, fill, drain and check a running daemon's cache

# SYNOPSIS

*pvnfs cache status*++
*pvnfs cache warm* _SHARE_ _PATH_++
*pvnfs cache flush* [_SHARE_]++
*pvnfs cache drop* [*--log* _SHARE_] [*--dry-run*] [*--yes*]++
*pvnfs cache check*

# DESCRIPTION

A daemon with *--cache-dir* or *--cache-device* keeps file data for all of its
shares on the host. *warm*, *flush* and *check* show their progress on stderr.

*status*
	Shows the space in use, the device's wear, each share's hits, and any
	write-back log that waits for its share. Fails if the cache has failed.

*warm*
	Reads a file or tree into the cache, as the guest's root. _PATH_ starts at
	the top of the share. Fails if any of it cannot be read.

*flush*
	Returns once the sources have every write in the write-back logs, or in that
	of _SHARE_, and all cached data is stable on the device.

*drop*
	Forgets all cached data. Writes that a source still lacks are kept.

*check*
	Verifies every cached block and forgets the damaged ones. Fails if there
	were any.

# OPTIONS

*--log* _SHARE_
	Makes *drop* discard the write-back log of a share that is not being served.
	The synced writes in it are lost.

*--dry-run*
	Says what would be dropped.

*--yes*
	Does not ask first.

*--control* _SOCK_, *--json*
	See *pvnfs*(1).

# SEE ALSO

*pvnfs*(1), *pvnfsd*(1), *pvnfs.conf*(5)
