backend_sources += files('acl.c', 'compound.c', 'directory.c', 'file.c', 'lock.c', 'mount.c',
  'names.c', 'object.c', 'owners.c', 'records.c', 'recovery.c', 'state.c', 'xattr.c')
