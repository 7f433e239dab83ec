# It needs a source, so tests/e2e/test_contract.py runs it.
executable('contract',
  'attrs.c', 'behind.c', 'catalog.c', 'concurrency.c', 'credentials.c', 'data.c', 'fixture.c',
  'listing.c', 'local.c', 'locks.c', 'main.c', 'names.c', 'orphans.c', 'steps.c',
  'unlinked.c', 'xattrs.c',
  dependencies: [stack, cmocka])
