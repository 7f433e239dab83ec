backend_sources += files('attr.c', 'caller.c', 'data.c', 'dir.c', 'file.c', 'keeping.c', 'local.c', 'lock.c',
  'names.c', 'node.c', 'reach.c', 'sight.c', 'xattr.c')
