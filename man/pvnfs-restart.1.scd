pvnfs-restart(1)

# NAME

pvnfs-restart - replace a running daemon with the installed one, under its guests

# SYNOPSIS

*pvnfs restart* [*--force*] [*--json*]

# DESCRIPTION

Has *pvnfsd*(1) execute the program that is now at the path it was started by.
That reads the configuration again, and keeps the shares that *pvnfs share add*
made. Guests keep their mounts, open files and locks, and see a short pause. The
command returns once the new program serves.

Nothing changes if the new program cannot take over, if it rejects the
configuration, or if that drops or moves a share that a guest is using.

# OPTIONS

*--force*
	Go on although a command is at work on a share, or an open file or a lock
	may not survive. Such a file gives errors until the guest closes it.

*--control* _SOCK_, *--json*
	See *pvnfs*(1).

# SEE ALSO

*pvnfs*(1), *pvnfsd*(1)
