scdoc = find_program('scdoc')

pages = [
  'pvnfs.1',
  'pvnfs-bench.1',
  'pvnfs-bench-compare.1',
  'pvnfs-cache.1',
  'pvnfs-check.1',
  'pvnfs-metrics.1',
  'pvnfs-clone.1',
  'pvnfs-mount.1',
  'pvnfs-restart.1',
  'pvnfs-run.1',
  'pvnfs-share.1',
  'pvnfs-snapshot.1',
  'pvnfs-stats.1',
  'pvnfs-status.1',
  'pvnfs-top.1',
  'pvnfs-takeover.1',
  'pvnfs-trace.1',
  'pvnfs.conf.5',
  'pvnfsd.1',
]

guest_pages = ['mount.pvnfs.8', 'pvnfs-seal.8']

foreach page : pages + guest_pages
  custom_target(page, input: page + '.scd', output: page, command: scdoc, feed: true, capture: true,
    build_by_default: true, install: page in pages or get_option('guest'),
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1])
endforeach
