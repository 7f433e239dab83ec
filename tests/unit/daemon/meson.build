test('tables', executable('test_tables', 'test_tables.c', dependencies: [session, cmocka]))
test('sandbox', executable('test_sandbox', 'test_sandbox.c', dependencies: [sandbox, core, cmocka]))
test('throttle', executable('test_throttle', 'test_throttle.c', dependencies: [session, cmocka],
  link_args: '-Wl,--wrap=loop_now'))
test('pacer', executable('test_pacer', 'test_pacer.c', files('../../../daemon/vhost/pacer.c'),
  dependencies: [core, cmocka]))
test('message', executable('test_message', 'test_message.c',
  files('../../../daemon/vhost/message.c'), dependencies: [core, cmocka],
  link_args: '-Wl,--wrap=splice'))
