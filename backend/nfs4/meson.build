backend_sources += files('compound.c', 'directory.c', 'file.c', 'lock.c', 'mount.c', 'names.c',
  'object.c', 'owners.c', 'recovery.c', 'state.c', 'xattr.c')
