pvnfsd(1)

# NAME

pvnfsd - serve NFS, SMB or a directory to a guest's virtiofs driver

# SYNOPSIS

*pvnfsd* *--socket-path* _SOCK_ *--shared-dir* _SOURCE_ [_OPTION_...]++
*pvnfsd* *--config* _FILE_ [*--check-config*] [_OPTION_...]++
*pvnfsd* *--help* | *--version*

# DESCRIPTION

*pvnfsd* is a vhost-user daemon that speaks NFS and SMB itself, so a guest needs
no network to reach the NAS. A _share_ is one socket and one source, and serves
one guest at a time. The daemon stays in the foreground and logs to stderr.

With one share on the command line, the socket appears once the source has been
reached, and an unreachable source is an error. With a configuration file, every
socket listens at once and each share keeps trying by itself. With no arguments
it reads _/etc/pvnfs/pvnfs.conf_.

While the NAS is away, requests wait, as on a hard mount.

# SOURCES

*nfs://*_HOST_[*:*_PORT_]*/*_PATH_[*?version=3*|*4*|*4.1*|*4.2*][*&mountport=*_N_], _HOST_*:/*_PATH_
	Without *version*, 4.2, 4.1 and 3 are tried in turn.

*smb://*[_DOMAIN_*;*][_USER_*@*]_HOST_[*:*_PORT_]*/*_SHARE_[*/*_PATH_], *//*_HOST_*/*_SHARE_
	SMB 2 or 3.

Anything else is a local directory.

# OPTIONS OF A SHARE

A _SIZE_ takes the suffixes K, M, G and T, which are powers of 1024. A command
line describes one share; several need a configuration file.

*--socket-path* _SOCK_
	The vhost-user socket for QEMU. Its mode is 0600, because whoever connects
	can act as any user of the share.

*--shared-dir* _SOURCE_
	What to serve.

*--fd* _FD_
	In place of *--socket-path*: a listening socket from a launcher. The daemon
	serves one guest on it, and exits when that has left.

*--directory* _DIR_
	The path by which libvirt or Proxmox asks for this share; see *LAUNCHERS*.
	With it, *--socket-path* defaults to _NAME.sock_ beside the control socket.

*--socket-group* _GROUP_
	Lets this group use the socket.

*--tag* _TAG_
	Offered to a VMM that asks. QEMU uses its own *tag=*.

*--readonly*
	Refuses every change.

*--snapshot* _NAME_
	Serves this snapshot, read-only, in place of the live files. It can run
	beside the share that writes. See *pvnfs-snapshot*(1).

*--shared*
	Other clients write to the source too, so only full snapshots can be made.

*--cache* *auto*|*always*|*never*
	The guest's own caching. *auto*, the default, is close-to-open. *always* is
	for a source that nobody else changes. Guests that share a file under locks
	need *never*.

*--attr-timeout* _SECONDS_
	How long the guest trusts names and attributes: 1 with *--cache auto*, a day
	with *always*, 0 with *never*.

*--negative-timeout* _SECONDS_
	How long it trusts that a name is absent: as *--attr-timeout* with
	*--cache always*, otherwise 0.

*--local-locks*
	Keeps locks inside the guest, where other clients do not see them.

*--no-xattr*
	Hides extended attributes from the guest.

*--nas-timeout* _SECONDS_
	Gives EIO after so long an outage. The default, 0, waits for ever.

*--write-pool* _SIZE_
	Memory for writes that are not yet stable, from 4M to 1G (16M).

*--max-inodes* _N_
	How many inodes the guest may remember (16777216).

*--max-open-files* _N_
	How many files it may have open (65536).

*--max-iops* _N_
	Requests a second; more wait. Closing and locking do not count. The default,
	0, is no limit.

*--max-bandwidth* _SIZE_
	Bytes read and written a second, from 64K. The default, 0, is no limit.

## Use of the host's cache

*--cache-mode* *write-through*|*write-back*|*off*
	With *write-through*, the default, the cache never holds the only copy. With
	*write-back*, fsync returns once a log in the cache is stable, so *losing the
	host or its cache device loses synced writes* to files that were still open.

*--cache-exclusive*
	Promises that nobody else changes a file while this share has it open, or
	just after. The share's own writes then stay cached across opens and locks.

*--cache-domain* _NAME_
	Shares cached data only with shares of the same domain.

*--cache-log-size* _SIZE_
	The most that its write-back log takes (a quarter of the cache, up to 1G).

*--cache-drain-delay* _SECONDS_
	How long a logged write waits to be sent, unless something needs it (2).

## Users and groups

*--squash* *none*|*root*|*all*
	Who acts as the anonymous user (*none*).

*--anon-uid* _UID_, *--anon-gid* _GID_
	The anonymous user and group, as the source knows them (65534).

*--uid-map* _GUEST_*:*_SOURCE_*:*_COUNT_, *--gid-map* _GUEST_*:*_SOURCE_*:*_COUNT_
	_COUNT_ ids from _GUEST_ stand for as many from _SOURCE_, and no other id can
	act. Each may be given up to 64 times.

## SMB

*--credentials* _FILE_
	The log-in, in the format of *mount.cifs*(8). Without it, a guest's.

*--sign*, *--seal*
	Insist on signing, or on encryption. NFS has neither, and is refused, also as a
	clone's origin.

*--uid* _USER_, *--gid* _GROUP_
	The owner and group of everything (0).

*--file-mode* _MODE_, *--dir-mode* _MODE_
	The mode of every file, and of every directory (0755).

# OPTIONS OF THE DAEMON

*--config* _FILE_
	Serves the shares in this file; see *pvnfs.conf*(5).

*--check-config*
	Only reads the file, and lists its shares.

*--control* _SOCK_
	The socket for *pvnfs*(1). With a configuration file the default is
	_/run/pvnfs/control.sock_; otherwise there is none.

*--workers* _N_
	Threads to spread shares over. With a configuration file the default is one
	for each core, up to 16.

*--poll-us* _N_
	The longest that a worker polls before it sleeps (50; 0 for never).

*--stop-timeout* _SECONDS_
	How long SIGTERM waits for the NAS (30).

*--user* _NAME_
	Becomes this user once started.

*--allow-path* _DIR_
	Confines the daemon to its configured paths and _DIR_, where shares may be
	added later. Repeatable.

*--sandbox* *full*|*strict*|*none*
	*full*, the default, drops capabilities and restricts system calls, io_uring
	and files. *strict* also kills the serving process on a forbidden system call.

*--log-level* *error*|*warn*|*info*|*debug*
	The default is *info*.

*--syslog*
	Logs there, and only errors to stderr.

## The host's cache

*--cache-dir* _DIR_
	Keeps a cache for all shares in _DIR_/pvnfs.store.

*--cache-device* _PATH_
	Or on this block device or persistent memory, or in this existing file.

*--cache-size* _SIZE_
	From 16M to 8T. A new cache takes 10G, or the whole device. A change of size
	empties it, once it holds no write-back log.

*--cache-format*
	Overwrites a device that is neither blank nor a pvnfs cache.

*--cache-io* *auto*|*direct*|*pmem*
	Direct I/O through io_uring, or a mapping through libpmem2. *auto* maps
	persistent memory and tmpfs.

*--cache-write-budget* _SIZE_
	The most to write to the device in a day, UTC. The default, 0, is no limit.

*--cache-discard-log* _SHARE_
	Throws away the write-back log of this share, and the synced writes in it.

# LAUNCHERS

libvirt and Proxmox can start *pvnfsd* in place of virtiofsd. If the directory
that they name is some share's *directory*, the new process hands its guest to
the running daemon, or fails; it never serves that placeholder. Any other
directory it serves itself.

*--print-capabilities* prints what libvirt asks of a vhost-user program. These
flags of virtiofsd are taken as *--*_name_ and as *-o* _name_:

*source*, *socket*, *timeout*, *debug*, *-d*
	As *--shared-dir*, *--socket-path*, *--attr-timeout* and *--log-level debug*.

*cache=none*, *cache=metadata*
	As *--cache never*; the second with *--attr-timeout* of a day.

*sandbox=chroot*, *sandbox=namespace*
	As *--sandbox full*.

*xattr*, *no_xattr*
	Extended attributes are served if the source has them, or are hidden.

*flock*, *posix_lock*, *no_flock*, *no_posix_lock*
	That kind of lock is taken at the source, or stays in the guest. The first
	two are refused over NFSv3.

*announce-submounts*, *allow-direct-io*, *allow-mmap*, *killpriv-v2*, *readdirplus*, *-f*
	Change nothing: inode numbers are always unique, and the rest is always so.

*thread-pool-size*, *rlimit-nofile*, *inode-file-handles=prefer*|*never*
	Change nothing: there is no thread for a request, and no descriptor for an
	inode.

*--uid-map* and *--gid-map* take virtiofsd's form too. Other flags, such as
*--posix-acl* and *--writeback*, are refused by name. For a guest that is handed
over, flags about caching, locks and extended attributes override the share's
options, and those that need another share, such as *--uid-map*, are refused.

# ENVIRONMENT

*PVNFS_CONFIG*, *PVNFS_CONTROL*
	Where a launched *pvnfsd* looks for the running daemon's configuration file
	and control socket, if they are not in the usual places.

*PVNFS_CREDENTIALS*
	The default for *--credentials*.

*NOTIFY_SOCKET*
	Gets *READY=1* once every socket listens; see *sd_notify*(3).

# SIGNALS

On SIGTERM or SIGINT the daemon stops taking requests, makes every acknowledged
write stable and releases its locks. Stop the guests first: they hang on a share
that has gone. SIGHUP does what *pvnfs-restart*(1) does.

# CRASHES AND MIGRATION

The process that is started supervises a child, which serves. If the child dies,
another takes over its guests, and they see a pause. If the supervisor is
killed, the child dies with it and the guests hang.

With QEMU 8.2 or later a guest can migrate to a daemon with the same source, or
be saved and restored. A daemon whose source has another writer stands by for
that: it listens, but refuses a mount.

# EXIT STATUS

0 after a clean stop, 1 on failure or if a write may have been lost, and 2 on
wrong usage.

# EXAMPLE

```
pvnfsd --socket-path /run/pvnfs/data.sock --shared-dir nfs://filer/vol/data

qemu-system-x86_64 -m 4G ... \\
    -object memory-backend-memfd,id=memory,size=4G,share=on \\
    -machine q35,memory-backend=memory \\
    -chardev socket,id=data,path=/run/pvnfs/data.sock \\
    -device vhost-user-fs-pci,chardev=data,tag=data,queue-size=1024
```

In the guest:

```
mount -t virtiofs data /mnt
```

# SEE ALSO

*pvnfs*(1), *pvnfs.conf*(5)
