foreach name : ['acl', 'nfs4', 'rpc']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [proto, cmocka]))
endforeach
