proto_sources = files('control.c', 'fuse.c', 'state_image.c', 'virtq.c')

proto_sources += files('nfs4_attrs.c', 'nfs4_reply.c', 'nfs4_request.c', 'rpc.c', 'xdr.c')

proto_sources += files('nfs3_mount.c', 'nfs3_reply.c', 'nfs3_request.c')

proto_sources += files('acl.c', 'smb.c')

proto_deps = [core, dependency('libnfs')]
proto_lib = static_library('proto', proto_sources, dependencies: proto_deps)
proto = declare_dependency(link_with: proto_lib, dependencies: proto_deps)
