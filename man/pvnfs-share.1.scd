pvnfs-share(1)

# NAME

pvnfs-share - add, remove and list a running daemon's shares

# SYNOPSIS

*pvnfs share add* _NAME_ _SOURCE_ *--socket-path* _SOCK_ [_SHARE OPTION_...]++
*pvnfs share remove* _NAME_ [*--force*]++
*pvnfs share list* [*--json*]

# DESCRIPTION

Changes what a running daemon serves. Its configuration file stays as it is.

*add*
	Returns once the source has been reached. It takes the share options of
	*pvnfsd*(1).

*remove*
	Makes pending writes stable and closes the share. It deletes no file.

*list*
	Prints each share's name, state, source and socket.

# OPTIONS

*--force*
	Remove a share that a guest is using, which then hangs.

*--control* _SOCK_, *--json*
	See *pvnfs*(1).

# SEE ALSO

*pvnfs*(1), *pvnfsd*(1), *pvnfs.conf*(5)
