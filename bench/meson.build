bench_lib = static_library('bench',
  'footprint.c', 'load.c', 'peer.c', 'pump.c', 'scratch.c', 'target_blk.c',
  'target_direct.c', 'target_virtiofs.c',
  dependencies: [guest_driver, stack])
bench = declare_dependency(link_with: bench_lib, dependencies: [guest_driver, stack])

executable('delay-relay', 'delay_relay.c', dependencies: core)

# Linked without the back end, whose hooks would change the library.
if have_smb
  executable('smb-direct', 'smb_direct.c', '../backend/smb/credentials.c', '../stack/source.c',
    dependencies: [core, libsmb2])
endif
