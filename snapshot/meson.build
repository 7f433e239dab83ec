snapshot_lib = static_library('snapshot',
  'chunks.c', 'claim.c', 'clone.c', 'clone_attrs.c', 'clone_file.c', 'clone_life.c',
  'clone_names.c', 'create.c', 'delete.c', 'dirs.c', 'facts.c', 'folder.c', 'guard.c',
  'history.c', 'inspect.c', 'journal.c', 'keyset.c', 'live.c', 'live_names.c', 'mirror.c',
  'mirror_attrs.c', 'open.c', 'places.c', 'pool.c', 'record.c', 'restore.c', 'rights.c', 'save.c',
  'state.c', 'trace.c', 'view.c', 'view_dir.c', 'view_file.c', 'walk.c',
  dependencies: proto)
snapshot = declare_dependency(link_with: snapshot_lib, dependencies: proto)
