# It needs a source, so tests/e2e/test_snapshot_model.py runs it.
executable('snapshot-model', 'changes.c', 'crash.c', 'model.c', 'second.c', 'tree.c',
  dependencies: stack)
