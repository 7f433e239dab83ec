backend_sources += files('attr.c', 'call.c', 'dir.c', 'file.c', 'mount.c', 'names.c', 'open.c')
