backend_sources += files('acl.c', 'attr.c', 'call.c', 'dir.c', 'file.c', 'mount.c', 'names.c',
  'open.c')
