pvnfs-bench-compare(1)

# NAME

pvnfs-bench-compare - measure pvnfs and every alternative, and write a report

# SYNOPSIS

*pvnfs bench compare* *--out* _DIR_ [*--quick*] [_OPTION_...]++
*pvnfs bench compare* *--out* _DIR_ *--render*

# DESCRIPTION

Sets up each path from a guest to a NAS, runs the paths in turn, and writes
_results.json_, _report.html_ and each plot as SVG into _DIR_. Earlier results
there are kept as _results.json.old_.

It needs root, and works in network and mount namespaces of its own. A full run
takes hours. SIGINT, SIGTERM and SIGHUP end it with a report of what it has
measured. A path that cannot run is listed in the report with the reason.

# OPTIONS

*--out* _DIR_
	Where to write. It is made if it is missing.

*--quick*
	Takes a few minutes, by changing the defaults: runs of 0.4 seconds on a file
	of 64M, the database workload on every path, small files on the main ones,
	1 and 4 workers, and three delays.

*--render*
	Measures nothing, and writes the report again from _DIR/results.json_.

*--source* _SOURCE_
	Uses this NAS in place of a private server. It works in a folder
	_pvnfs-compare-XXXX_ there, which it removes unless it gets SIGKILL. With a
	local directory, the private server keeps its files there.

*--credentials* _FILE_
	For an SMB _SOURCE_, as in *pvnfsd*(1).

*--nfs-version* *3*|*4.1*|*4.2*
	Spoken to a private server (3). QEMU always speaks 3, and the re-export 4.1.

## What to measure

Each _LIST_ has commas, and by default holds everything.

*--parts* _LIST_
	*workloads*; *workers*, the database workload against their number; and
	*overhead*, latency against the direct client's over several delays.

*--paths* _LIST_
	*direct*, *pvnfs*, *pvnfs-warm*, *pvnfs-write-back*, *disk-raw*, *disk-qcow2*,
	*nfs-*_CARD_*-bridged*, *nfs-*_CARD_*-nat*, *re-export*, *virtiofsd*. _CARD_
	is *virtio*, *rtl8139* or *ne2000*. Without this option, the part *workers*
	takes the main paths: direct, pvnfs, disk-raw, nfs-virtio-bridged, re-export
	and virtiofsd.

*--workloads* _LIST_
	*db*, *fileserver*, *webserver*, *seqread*, *seqwrite*, *fsync*, *smallfiles*,
	*bootstorm*, or the path of IOMeter's _FILE_.icf.

*--networks* _LIST_
	*fast* adds nothing. *slow* adds 300 µs, and is capped at 1 Gb/s.

*--runners* _LIST_
	*guest* is fio in a guest. *native* is the generator of *pvnfs-bench*(1).

*--workers* _LIST_
	From 1 to 64, for the part *workers* (1,2,4,8,16).

*--delays* _LIST_
	In microseconds, for the part *overhead* (0,100,300,1000,2000).

*--size* _SIZE_
	Of the file, from 16M (256M, but 10G for the part *workers*).

*--seconds* _N_
	Of each run, from 0.1 (5).

*--rounds* _N_
	Runs of each (3).

## The host and the guest

*--cache-dir* _DIR_
	For pvnfs's caches, and for files on their way to a _SOURCE_. By default they
	are in memory if they fit, or else in _/var/tmp_.

*--cpus* _N_
	Of the guest (half of the host's, up to 4; 1 without KVM).

*--kernel* _KERNEL_
	Of the guest, as in *pvnfs-run*(1). By default Debian's 6.12 is fetched once.

*--virtiofsd* _PROGRAM_
	Version 1.x, if it is not _/usr/libexec/virtiofsd_ or on the PATH.

# EXIT STATUS

0 if the comparison finished, whatever its verdicts, even without paths whose
programs are missing. 1 if a run failed or was interrupted. 2 for wrong usage.

# SEE ALSO

*pvnfs*(1), *pvnfs-bench*(1), *pvnfs-run*(1)
