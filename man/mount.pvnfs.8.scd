mount.pvnfs(8)

# NAME

mount.pvnfs - mount a pvnfs share in a guest

# SYNOPSIS

*mount -t pvnfs* _TAG_ _DIR_ [*-o* _OPTION_,...]

# DESCRIPTION

Mounts the virtiofs device _TAG_, and raises its readahead from the kernel's
128 KiB, so that a sequential reader sends requests of full size. The mount
shows as type *virtiofs*. In _/etc/fstab_:

```
data  /srv/data  pvnfs  defaults  0  0
```

# OPTIONS

*readahead=*_KIB_
	The default is 1024. A remount changes it only if it is given.

Other options go to *mount*(8).

# THE ROOT FILE SYSTEM

An initramfs that was made with this package installed takes
*root=pvnfs:*_TAG_ on the kernel's command line, with *rw* or *ro*, and options
in *rootflags=*.

# SEE ALSO

*pvnfs-seal*(8), *pvnfsd*(1)
