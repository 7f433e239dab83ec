foreach name : ['unstable', 'unstable_model']
  test(name, executable('test_' + name, 'test_' + name + '.c', 'forgetful.c',
    dependencies: [backend, cmocka]))
endforeach

test('lock_ranges', executable('test_lock_ranges', 'test_lock_ranges.c',
  dependencies: [backend, cmocka]))
