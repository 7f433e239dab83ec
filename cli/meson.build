cli_sources = files('main.c')
cli_deps = [stack, jansson]

cli_sources += files('check.c', 'check_probe.c')

cli_sources += files('run.c')
subdir('run')

cli_sources += files('bench.c', 'bench_report.c')
cli_deps += bench
