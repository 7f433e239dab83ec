core_deps = [
  dependency('liburing', version: '>=2.3'),
  dependency('threads'),
  cc.find_library('boost_context', static: true),
]
xxhash = dependency('libxxhash')
core_args = []
if cc.has_function('XXH3_64bits_withSeed_dispatch', dependencies: xxhash)
  core_deps += xxhash
  core_args += '-DHAVE_XXH_DISPATCH'
endif
core_lib = static_library('core',
  'buf.c', 'coro.c', 'error.c', 'fs.c', 'hash.c', 'health.c', 'histogram.c', 'layer.c', 'log.c',
  'loop.c', 'offload.c', 'parse.c', 'polling.c', 'shelf.c', 'stopwatch.c', 'sync.c', 'text_file.c',
  'timer.c', 'kept.c', 'unix_socket.c', 'util.c', 'vault.c', 'words.c',
  c_args: core_args, include_directories: root_inc, dependencies: core_deps)
core = declare_dependency(link_with: core_lib, include_directories: root_inc,
  dependencies: core_deps)
