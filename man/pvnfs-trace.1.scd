pvnfs-trace(1)

# NAME

pvnfs-trace - record, import, analyse and replay workloads

# SYNOPSIS

*pvnfs trace record* _SHARE_ *-o* _FILE_ [*--seconds* _N_]++
*pvnfs trace import* _PCAP_ *-o* _FILE_++
*pvnfs trace anonymize* _FILE_ *-o* _FILE_ [*--key* _KEYFILE_]++
*pvnfs trace summary* _FILE_ [*--cache-size* _SIZE_]...++
*pvnfs trace clients* _PCAP_++
*pvnfs trace replay* _FILE_ _SOURCE_ [*--speed* _X_ | *--pipeline* _N_]++
*pvnfs trace replay* _FILE_ *--socket-path* _SOCK_ [*--speed* _X_ | *--pipeline* _N_]

# DESCRIPTION

A trace lists file operations with their times and results. It never holds file
contents.

*record*
	Writes every operation of a running share until it is interrupted. If it
	falls behind, it drops records and counts them. The guest never waits.

*import*
	Reads NFSv3 and NFSv4.0 to 4.2, on any port, from a pcap or pcapng file,
	or from standard input if _PCAP_ is *-*. It says what it had to skip.

*anonymize*
	Replaces addresses, host names, user and group ids, handles and names.
	The tree's shape, sizes, modes and relative times stay.

*summary*
	Prints the operation mix, sizes, read share, sequentiality, working set
	and latency, and the hit rates that caches would have had.

*clients*
	Calls each client in a capture virtual, physical or unknown, with the
	evidence. It groups VMs that share a host, and counts the reads that a
	shared cache would have removed.

*replay*
	Builds the files that the trace needs in a new folder at the top of the
	source or share, runs the operations there in dependency order, and removes
	the folder. It reports latency, lag, and results that differ.

# OPTIONS

*-o*, *--output* _FILE_
	The trace to write, with mode 0600. It replaces only another trace or an
	empty file.

*--seconds* _N_
	Stop recording after this long.

*--key* _KEYFILE_
	A secret of 16 to 4096 bytes. Traces anonymized under one key stay
	consistent with each other. Without it, a random key is used once.

*--cache-size* _SIZE_
	A cache to simulate, such as 10G. Give it up to 16 times.

*--speed* _X_
	A multiple of the original speed. The default is 1.

*--pipeline* _N_
	Ignore the times, and keep up to _N_ operations in flight (1 to 1024).

*--socket-path* _SOCK_
	Replay through a share that no guest is using.

*--client* _NAME_
	Replay only the client with this address or host name.

*--credentials* _FILE_, *--sign*, *--seal*
	For an SMB _SOURCE_, as in *pvnfsd*(1). *--sign* and *--seal* refuse NFS.

*--keep*
	Leave the scratch folder.

*--partial*
	Use a damaged or unfinished trace up to the damage.

*--control* _SOCK_, *--json*
	See *pvnfs*(1).

# EXIT STATUS

A capture that ends in the middle of a packet gives a warning and 0. Other
damage gives 1, after the packets before it have been used. Results that differ
in a replay give 0.

# EXAMPLE

```
tcpdump -i eth0 -s 0 -B 65536 -w nas.pcap host filer
pvnfs trace clients nas.pcap
pvnfs trace import nas.pcap -o nas.trace
pvnfs trace replay nas.trace nfs://filer/vol/scratch --pipeline 16
```

# SEE ALSO

*pvnfs*(1), *pvnfsd*(1), *tcpdump*(8)
