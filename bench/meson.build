bench_lib = static_library('bench',
  'fio_job.c', 'footprint.c', 'icf.c', 'load.c', 'peer.c', 'pump.c', 'scratch.c', 'target_blk.c',
  'target_direct.c', 'target_virtiofs.c', 'workload.c',
  dependencies: [guest_driver, stack])
bench = declare_dependency(link_with: bench_lib, dependencies: [guest_driver, stack])

# `pvnfs bench compare`, and what it runs.
fs = import('fs')
helpers_dir = 'libexec/pvnfs'
executable('delay-relay', 'delay_relay.c', dependencies: core, install: true,
  install_dir: helpers_dir)
foreach script : ['../scripts/nfs-server', '../scripts/lib.sh', '../cli/run/fetch-kernel.sh']
  fs.copyfile(script, install: true, install_dir: helpers_dir)
endforeach
subdir('compare')

# Linked without the back end, whose hooks would change the library.
if have_smb
  executable('smb-direct', 'smb_direct.c', '../backend/smb/credentials.c', '../stack/source.c',
    dependencies: [core, libsmb2])
endif

replay_lib = static_library('replay',
  'replay/build.c', 'replay/load.c', 'replay/order.c', 'replay/plan.c', 'replay/plan_data.c',
  'replay/plan_files.c', 'replay/plan_names.c', 'replay/replay.c',
  'replay/report.c', 'replay/socket.c', 'replay/step.c', 'replay/tree.c',
  dependencies: [bench, trace_tools])
replay = declare_dependency(link_with: replay_lib, dependencies: [bench, trace_tools])

executable('stepped-load', 'stepped_load.c', dependencies: bench)
