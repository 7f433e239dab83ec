scdoc = find_program('scdoc')

pages = [
  'pvnfs.1',
  'pvnfs-bench.1',
  'pvnfs-cache.1',
  'pvnfs-check.1',
  'pvnfs-metrics.1',
  'pvnfs-clone.1',
  'pvnfs-mount.1',
  'pvnfs-run.1',
  'pvnfs-share.1',
  'pvnfs-snapshot.1',
  'pvnfs-stats.1',
  'pvnfs-status.1',
  'pvnfs-top.1',
  'pvnfs-takeover.1',
  'pvnfs.conf.5',
  'pvnfsd.1',
]

foreach page : pages
  custom_target(page, input: page + '.scd', output: page, command: scdoc, feed: true, capture: true,
    install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[-1])
endforeach
