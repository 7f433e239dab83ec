backend_sources = files('lock_ranges.c', 'recent.c', 'tree.c', 'unstable.c',
  'unstable_records.c', 'unstable_send.c', 'write_pool.c')
backend_deps = [proto]

subdir('rpc')

subdir('nfs4')

subdir('nfs3')

subdir('local')

subdir('smb')

backend_lib = static_library('backend', backend_sources, dependencies: backend_deps)
backend = declare_dependency(link_with: backend_lib, dependencies: backend_deps)
