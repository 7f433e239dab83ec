test('source', executable('test_source', 'test_source.c', dependencies: [stack, cmocka]))
