test('trace', executable('test_trace', 'test_trace.c', dependencies: [replay, cmocka]))
