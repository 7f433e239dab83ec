stack_sources = files('readonly.c', 'source.c', 'stack.c')

stack_lib = static_library('stack', stack_sources, dependencies: backend)
stack = declare_dependency(link_with: stack_lib, dependencies: backend)
