cmocka = dependency('cmocka', required: false, disabler: true)

subdir('unit')
if get_option('fuzz')
  subdir('fuzz')
endif
subdir('contract')
subdir('snapshot')
