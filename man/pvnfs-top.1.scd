pvnfs-top(1)

# NAME

pvnfs-top - watch what each share is doing

# SYNOPSIS

*pvnfs top* [_SHARE_] [_OPTION_...]

# DESCRIPTION

Shows the shares, busiest first. On a terminal it goes on until *q*. If the
host has a cache, the first line is about that as a whole.

*IOPS*, *READ/s*, *WRITE/s*
	The guest's requests of every kind, and its bytes, in the last interval.

*P50*, *P99*
	The latency of those requests, to within 13%.

*HIT*
	The part of their reads that the host's cache served.

*SAVED*
	The guest's traffic less the NAS's, since the share started.

*DEDUP*
	Data that the share has since read or written, and that the cache held
	already under another name, for this share or another.

*RECON*
	Reconnects to the NAS since then.

*OLDEST*
	The age of the oldest request in progress. *pvnfs-status*(1) says what it
	waits for.

# OPTIONS

*--interval* _SECONDS_
	Between reports, at least 0.1. The default is 2.

*--count* _N_
	Stop after so many. The default is 1, unless on a terminal.

*--control* _SOCK_, *--json*
	See *pvnfs*(1). Each report is one object.

# SEE ALSO

*pvnfs*(1), *pvnfs-stats*(1), *pvnfs-metrics*(1)
