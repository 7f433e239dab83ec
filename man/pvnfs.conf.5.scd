pvnfs.conf(5)

# NAME

pvnfs.conf - the shares that pvnfsd serves

# SYNOPSIS

_/etc/pvnfs/pvnfs.conf_++
_/etc/pvnfs/conf.d/\*.conf_

# DESCRIPTION

*pvnfsd*(1) reads the file as it starts, and then _conf.d/\*.conf_ beside it, in
order of name. *pvnfsd --check-config* reads them and lists the shares, and
*pvnfs-restart*(1) applies a change.

*[daemon]*
	The daemon's options. A share's key here is the default for every share;
	*source*, *socket-path*, *directory* and *snapshot* cannot stand here.
	The command line takes only the daemon's options, and they win.

*[share* _NAME_*]*
	One share, which needs *source*, and *socket-path* or *directory*. _NAME_ is
	up to 40 letters, digits, dots, dashes and underscores, and starts with a
	letter or digit. There may be 256.

# SYNTAX

- Each line is _KEY_ *=* _VALUE_. The keys are the long options of *pvnfsd*(1),
  except *config*, *check-config*, *fd* and *cache-discard-log*; *source* is
  *shared-dir*. A switch takes *yes* or *no*.
- An unknown or repeated key is an error, with its file and line. *allow-path*,
  *uid-map* and *gid-map* may repeat.
- Comments start with *#* or *;* and take whole lines. Put a value in quotes if
  it has one of those after a blank.
- A relative path is taken from the directory of its file.
- A file is UTF-8, or UTF-16 with a byte order mark, and at most 1 MiB.

# EXAMPLE

```
[daemon]
socket-group = kvm

[share pg1]
source = nfs://filer/vol/pg1
socket-path = /run/pvnfs/pg1.sock

[share tools]
source = filer:/vol/tools
socket-path = /run/pvnfs/tools.sock
readonly = yes
```

# SEE ALSO

*pvnfsd*(1), *pvnfs-share*(1)
