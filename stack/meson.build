stack_sources = files('readonly.c', 'source.c', 'stack.c')
stack_sources += files('id_map.c', 'ids.c', 'orphans/hidden.c', 'orphans/layer.c',
  'orphans/listing.c', 'orphans/objects.c', 'orphans/records.c', 'orphans/removal.c')
stack_sources += files('snapshots.c')

stack_sources += files('cached.c')

stack_lib = static_library('stack', stack_sources, dependencies: [backend, cache, snapshot, trace])
stack = declare_dependency(link_with: stack_lib, dependencies: [backend, cache, snapshot, trace])
