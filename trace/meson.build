# What the daemon needs, apart from what only `pvnfs trace` does.
trace_lib = static_library('trace', 'codec.c', 'event.c', 'layer.c', 'recorder.c',
  dependencies: core)
trace = declare_dependency(link_with: trace_lib, dependencies: core)

trace_tools_deps = [trace, proto, jansson, dependency('libpcap'), dependency('libcrypto')]
trace_tools_lib = static_library('trace-tools',
  'anonymize.c', 'clients.c', 'lru.c', 'map.c', 'numbers.c', 'reader.c', 'sharing.c', 'summary.c',
  'verdict.c', 'writer.c',
  'capture/capture.c', 'capture/fragments.c', 'capture/mapped.c', 'capture/nfs.c',
  'capture/nfs_shapes.c',
  'capture/packet.c', 'capture/rpc.c', 'capture/shape.c', 'capture/stream.c', 'capture/tcp.c',
  'capture/window.c',
  dependencies: trace_tools_deps)
trace_tools = declare_dependency(link_with: trace_tools_lib, dependencies: trace_tools_deps)
