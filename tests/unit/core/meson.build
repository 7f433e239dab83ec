
test('histogram', executable('test_histogram', 'test_histogram.c', dependencies: [core, cmocka]))
foreach name : ['loop', 'polling', 'text']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [core, cmocka]))
endforeach
