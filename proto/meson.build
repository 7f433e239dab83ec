proto_sources = []

proto_sources += files('rpc.c', 'xdr.c')

proto_lib = static_library('proto', proto_sources, dependencies: core)
proto = declare_dependency(link_with: proto_lib, dependencies: core)
