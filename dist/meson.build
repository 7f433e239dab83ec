# What fits pvnfs into a host.
paths = {'bindir': get_option('prefix') / get_option('bindir')}
datadir = get_option('datadir')

foreach unit : ['pvnfs.service', 'pvnfs-metrics.service']
  configure_file(input: unit + '.in', output: unit, configuration: paths,
    install_dir: get_option('unit_dir'))
endforeach

# libvirt takes the first of these files by name, and virtiofsd's begins with 50.
configure_file(input: '90-pvnfsd.json.in', output: '@BASENAME@', configuration: paths,
  install_dir: datadir / 'qemu/vhost-user')

install_data('completion.bash', 'completion.bash', rename: ['pvnfs', 'pvnfsd'],
  install_dir: datadir / 'bash-completion/completions')

# Not into /etc, where it would replace the administrator's.
install_data('pvnfs.conf', install_dir: datadir / 'doc/pvnfs/examples')
install_subdir('../docs', install_dir: datadir / 'doc/pvnfs', strip_directory: true)
