pvnfs-check(1)

# NAME

pvnfs-check - tell whether a source will work

# SYNOPSIS

*pvnfs check* _SOURCE_ [_OPTION_...]

# DESCRIPTION

Tells whether *pvnfsd*(1), run by you on this host, can serve _SOURCE_, and what
guests will get: the protocol version, squashing, ports, locks and extended
attributes. It writes nothing. It exits 1, with the cause and the cure, if
_SOURCE_ cannot be served.

# OPTIONS

*--credentials* _FILE_
	The SMB log-in, in the format of *mount.cifs*(8). Without it, a guest's.

*--sign*, *--seal*
	Insist on SMB's signing, or on its encryption. NFS has neither, and is refused.

*--json*
	Print the findings as JSON.

# SEE ALSO

*pvnfs*(1), *pvnfsd*(1)
