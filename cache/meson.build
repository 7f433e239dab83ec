cache_deps = [core, dependency('libcrypto'), dependency('libpmem2')]
cache_lib = static_library('cache',
  'clock.c', 'layer.c', 'names.c', 'object.c', 'read.c', 'walk.c', 'warm.c', 'write.c',
  'log/aside.c', 'log/drafts.c', 'log/drain.c', 'log/locate.c', 'log/log.c', 'log/overlay.c',
  'log/pages.c', 'log/replay.c', 'log/scan.c', 'log/send.c',
  'store/medium_direct.c', 'store/medium_pmem.c', 'store/index.c', 'store/journal.c',
  'store/open.c', 'store/piece.c', 'store/recover.c', 'store/segment.c', 'store/store.c',
  'store/stream.c', 'store/wait.c', 'store/writer.c',
  dependencies: cache_deps)
cache = declare_dependency(link_with: cache_lib, dependencies: cache_deps)
