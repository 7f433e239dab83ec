proto_sources = []

proto_lib = static_library('proto', proto_sources, dependencies: core)
proto = declare_dependency(link_with: proto_lib, dependencies: core)
