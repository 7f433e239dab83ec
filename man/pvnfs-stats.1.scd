pvnfs-stats(1)

# NAME

pvnfs-stats - show each share's counters

# SYNOPSIS

*pvnfs stats* [_SHARE_] [*--control* _SOCK_] [*--json*]

# DESCRIPTION

Shows, since each share started: the guest's requests, failures, bytes and
latency; the traffic to the NAS and its reconnects; and the hits, misses and
duplicates of the host's cache. Answers such as ENOENT are not failures, and
what readahead fetches is a miss when it is first read.

It also shows where the time goes: the mean of a sample of requests in each
stage (queue, decode, cache, snapshot, NAS, completion), and the kicks,
interrupts, system calls and copies of data for each request. The last two are
of the share's worker thread, which other shares may use too.

*pvnfs*(1) describes the options.

# SEE ALSO

*pvnfs*(1), *pvnfs-status*(1)
