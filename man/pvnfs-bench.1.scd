pvnfs-bench(1)

# NAME

pvnfs-bench - measure a share, a virtual disk or a source at native speed

# SYNOPSIS

*pvnfs bench load* *--socket-path* _SOCK_ | *--blk-socket-path* _SOCK_ | *--direct* _SOURCE_ [_OPTION_...]++
*pvnfs bench compare* *--out* _DIR_ [*--quick*] [_OPTION_...]++
*pvnfs bench fio* [_OPTION_...]++
*pvnfs bench idle* *--socket-path* _SOCK_ [_OPTION_...]++
*pvnfs bench walk* *--socket-path* _SOCK_ [_OPTION_...]++
*pvnfs bench read* *--socket-path* _SOCK_ [_OPTION_...]

# DESCRIPTION

*compare* measures pvnfs and every alternative; see *pvnfs-bench-compare*(1). The
others take the place of a guest, so no guest may be using the socket.

*load*
	Measures I/O on one file, in a scratch folder that it removes.

*fio*
	Only prints the workload of *load* as a job file, for *fio*(1) in a real guest.

*idle*
	Measures what the daemon uses while its guest rests. It writes nothing.

*walk*
	Measures what the daemon uses when its guest remembers every file. It writes
	nothing.

*read*
	Reads every file once, and prints the time and a checksum. It writes nothing.

# OPTIONS

*--socket-path* _SOCK_
	A virtio-fs daemon, such as *pvnfsd*(1) or virtiofsd.

*--blk-socket-path* _SOCK_
	A vhost-user-blk daemon with a blank disk, which is left blank.

*--direct* _SOURCE_
	The back end itself, called from this process.

*--credentials* _FILE_, *--sign*, *--seal*
	For *--direct* with an SMB _SOURCE_, as in *pvnfsd*(1). *--sign* and *--seal*
	refuse NFS.

*--workload* _NAME_
	*db* (random, 67% reads; the default), *randread*, *seqread*, *seqwrite*,
	*fsync* (random writes, each followed by one; it needs *--depth 1* and one worker),
	*fileserver*, *webserver*, or the path of an IOMeter configuration,
	_FILE_.icf, which also sets the defaults of *--workers* and *--depth*.

*--spec* _NAME_
	The access specification to take from that file (the first that a worker has).

*--reopen*
	Close the filled file and open it again, which leaves the host's cache cold
	unless the share has *--cache-exclusive*.

*--no-fill*
	Take the disk or the *--file* as it is, and do not check what is read. It
	needs *--yes*, because writes destroy the data.

*--file* _NAME_
	With *--no-fill*: a file at the top of the share or source, in place of a
	scratch file.

*--seconds* _N_
	How long to measure (10).

*--size* _SIZE_
	Of the file (256M).

*--block-size* _SIZE_
	A multiple of 512, up to 1M (8K; 1M when sequential).

*--depth* _N_
	Requests that each worker keeps in flight (8).

*--workers* _N_
	Each has its own queue (1). There are at most 1024 requests in all.

*--poll-us* _N_
	Poll this long for replies before sleeping (0).

*--timeout* _N_
	Give up on a request after this many seconds (30).

*--yes*
	Overwrite a disk or a file that holds data.

*--json*
	Print the result as JSON.

# SEE ALSO

*pvnfs*(1), *pvnfs-bench-compare*(1), *pvnfsd*(1)
