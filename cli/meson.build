cli_sources = files('main.c')
cli_deps = [stack, jansson]
