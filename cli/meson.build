cli_sources = files('main.c')
cli_deps = [stack, jansson]

cli_sources += files('run.c')
subdir('run')
