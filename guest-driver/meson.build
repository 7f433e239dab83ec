guest_driver_sources = files('calls.c', 'driver.c', 'memory.c', 'ring.c', 'virtiofs.c')

# GCC warns that ThreadSanitizer cannot follow fences. These order memory shared with another process.
guest_driver_lib = static_library('guest-driver', guest_driver_sources, dependencies: core,
  c_args: cc.get_supported_arguments('-Wno-tsan'))
guest_driver = declare_dependency(link_with: guest_driver_lib, dependencies: core)

# For tests. Python cannot load a library that needs a sanitizer's run time.
shared_module('pvnfs-driver', guest_driver_sources,
  files('../core/error.c', '../core/log.c', '../core/util.c'),
  include_directories: root_inc, c_args: '-fno-sanitize=all', link_args: '-fno-sanitize=all')
