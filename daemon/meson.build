# What serves FUSE requests, for the daemon and for tests.
session_lib = static_library('session',
  'fuse/attributes.c', 'fuse/files.c', 'fuse/inode_numbers.c', 'fuse/io.c', 'fuse/listing.c',
  'fuse/lock_table.c', 'fuse/locks.c', 'fuse/mount.c', 'fuse/names.c', 'fuse/nodes.c',
  'fuse/open.c', 'fuse/request.c', 'fuse/session.c', 'fuse/throttle.c', 'fuse/xattr.c',
  'fuse/again.c', 'fuse/finding.c', 'fuse/handover.c', 'fuse/life.c', 'fuse/redo.c', 'fuse/warm.c',
  dependencies: backend)
session = declare_dependency(link_with: session_lib, dependencies: backend)

# Linked as pkg-config has it, DPDK loads every installed network driver, which costs 20 MB. So
# take only the archives that the vhost library needs, and none of its compiler flags.
dependency('libdpdk', version: '>=22.11')
dpdk_includes = run_command('pkg-config', '--cflags-only-I', 'libdpdk', check: true).stdout()
dpdk_deps = [declare_dependency(compile_args: dpdk_includes.replace('-I/', '-isystem/').split())]
foreach name : ['vhost', 'cryptodev', 'dmadev', 'ethdev', 'hash', 'pci', 'meter', 'net', 'mbuf',
                'mempool', 'rcu', 'ring', 'eal', 'telemetry', 'kvargs']
  dpdk_deps += cc.find_library('rte_' + name, static: true)
endforeach
# See vhost/library.c.
dpdk_deps += declare_dependency(
  link_args: '-Wl,--wrap=get_tsc_freq,--wrap=eal_cpu_socket_id,--wrap=eal_create_runtime_dir')
foreach name : ['numa', 'bsd', 'm']
  dpdk_deps += cc.find_library(name)
endforeach

sandbox_lib = static_library('sandbox',
  'sandbox/calls.c', 'sandbox/paths.c', 'sandbox/privileges.c',
  dependencies: [stack, dependency('libseccomp')])
sandbox = declare_dependency(link_with: sandbox_lib)

daemon_sources = files(
  'config.c', 'config_file.c', 'control.c', 'daemon.c', 'host_mount.c', 'listener.c', 'main.c',
  'options.c', 'processor.c', 'share.c', 'worker.c',
  'commands/cache.c',
  'commands/command.c', 'commands/share.c', 'commands/status.c', 'commands/table.c',
  'vhost/device.c', 'vhost/library.c', 'vhost/message.c', 'vhost/relay.c', 'vhost/server.c')
daemon_sources += files('notify.c', 'commands/attach.c', 'launch/hand_over.c',
  'launch/placeholder.c', 'launch/virtiofsd.c')
daemon_sources += files('commands/snapshot.c')
daemon_sources += files('vhost/pacer.c')
daemon_sources += files('handover.c', 'migration.c', 'restart.c', 'commands/restart.c',
  'supervisor/depot.c', 'supervisor/roster.c', 'supervisor/supervisor.c',
  'vhost/flight.c', 'vhost/job.c', 'vhost/set_up.c', 'vhost/transfer.c')
daemon_deps = [session, stack, jansson, dpdk_deps, sandbox, dependency('inih')]

daemon_sources += files('commands/trace.c')
