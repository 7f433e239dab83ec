pvnfs-share(1)

# NAME

pvnfs-share - change a running daemon's shares, and set guests up on them

# SYNOPSIS

*pvnfs share add* _NAME_ _SOURCE_ *--socket-path* _SOCK_ [_SHARE OPTION_...]++
*pvnfs share remove* _NAME_ [*--force*]++
*pvnfs share list* [*--json*]++
*pvnfs share show* _NAME_ [*--tag* _TAG_] [*--format* _FORMAT_]++
*pvnfs share kernel* _NAME_ _DIR_

# DESCRIPTION

Changes what a running daemon serves. Its configuration file stays as it is.

*add*
	Returns once the source has been reached. It takes the share options of
	*pvnfsd*(1). If another share is the source's one writer, it warns, and the
	new share stands by for a migration. The share outlasts *pvnfs restart*, but
	not a stop of the daemon.

*remove*
	Makes pending writes stable and closes the share. It deletes no file.

*list*
	Prints each share's name, state, source and socket.

*show*
	Prints the QEMU arguments and the libvirt XML for the share.

*kernel*
	Copies _vmlinuz_ and _initrd.img_, of up to 1 GiB each, from the share's top
	or its _boot_ to _DIR_, for a guest whose root is the share. Symlinks stay
	inside the share. No guest may be using it. The copies have mode 0600.
	_DIR_ is made if its parent exists.

# OPTIONS

*--tag* _TAG_
	The name that the guest mounts, of up to 36 bytes. The default is _NAME_.

*--format* *qemu*|*libvirt*|*launched*
	Print only QEMU's arguments, or only libvirt's *<filesystem>*: with the
	share's socket, or with its *directory* for libvirt to launch *pvnfsd*(1).

*--force*
	Remove a share that a guest is using, which then hangs.

*--control* _SOCK_, *--json*
	See *pvnfs*(1).

# SEE ALSO

*pvnfs*(1), *pvnfsd*(1), *pvnfs.conf*(5)
