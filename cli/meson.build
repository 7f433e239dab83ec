cli_sources = files('control_client.c', 'daemon_program.c', 'main.c', 'report.c', 'whole_options.c')
cli_deps = [stack, jansson]

cli_sources += files('mount.c', 'mount_end.c', 'restart.c', 'share.c', 'status.c')
cli_deps += dependency('fuse3')

cli_sources += files('metrics.c', 'metrics_text.c', 'share_kernel.c', 'share_show.c', 'survey.c',
  'top.c')
cli_deps += [guest_driver, dependency('libmicrohttpd')]

cli_sources += files('cache.c')

cli_sources += files('check.c', 'check_probe.c')

cli_sources += files('clone.c', 'snapshot.c', 'target.c')

cli_sources += files('run.c')
subdir('run')

cli_sources += files('bench.c', 'bench_compare.c', 'bench_report.c')
cli_deps += bench

cli_sources += files('trace.c', 'trace_capture.c', 'trace_record.c', 'trace_replay.c',
  'trace_summary.c')
cli_deps += replay
