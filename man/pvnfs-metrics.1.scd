pvnfs-metrics(1)

# NAME

pvnfs-metrics - give a daemon's counters to Prometheus

# SYNOPSIS

*pvnfs metrics* [*--listen* [_ADDRESS_*:*]_PORT_] [*--control* _SOCK_]

# DESCRIPTION

Prints the counters in Prometheus's text format, each with a line of help. If
the daemon does not answer, it prints *pvnfs_up 0* and exits 1.

# OPTIONS

*--listen* [_ADDRESS_*:*]_PORT_
	Stay, and serve them over HTTP at _/metrics_, to 32 connections at a time.
	_ADDRESS_ is 127.0.0.1 unless given; an IPv6 address goes in brackets. Port 0
	takes a free one. There is no TLS and no log-in, and the metrics name each
	share's source.

*--control* _SOCK_
	See *pvnfs*(1).

# FILES

_pvnfs-metrics.service_
	Listens on 127.0.0.1:9649, once enabled. If the daemon does not run as root,
	give this unit the same *User=*.

# SEE ALSO

*pvnfs*(1), *pvnfs-top*(1)
