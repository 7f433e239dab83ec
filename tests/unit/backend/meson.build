foreach name : ['unstable', 'unstable_model']
  test(name, executable('test_' + name, 'test_' + name + '.c', 'forgetful.c',
    dependencies: [backend, cmocka]))
endforeach
