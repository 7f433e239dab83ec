foreach name : ['rules', 'log', 'drafts']
  test('cache_' + name, executable('test_' + name, 'test_' + name + '.c', 'scene.c', 'fakes.c',
    dependencies: [cache, cmocka]))
endforeach
test('cache_power_cuts', executable('power_cuts', 'power_cuts.c', 'fakes.c', dependencies: cache))
