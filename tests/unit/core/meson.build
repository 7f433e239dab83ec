
test('histogram', executable('test_histogram', 'test_histogram.c', dependencies: [core, cmocka]))
