test('cache_rules', executable('test_rules', 'test_rules.c', 'fakes.c',
  dependencies: [cache, cmocka]))
test('cache_power_cuts', executable('power_cuts', 'power_cuts.c', 'fakes.c', dependencies: cache))
