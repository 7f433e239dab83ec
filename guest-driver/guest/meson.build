# What a guest installs.
install_data('mount.pvnfs', install_dir: '/sbin', install_mode: 'rwxr-xr-x')
install_data('pvnfs-seal', install_dir: get_option('sbindir'), install_mode: 'rwxr-xr-x')
install_data('pvnfs-host-keys.service', install_dir: get_option('unit_dir'))

initramfs = '/usr/share/initramfs-tools'
install_data('initramfs/hook', 'initramfs/choose', 'initramfs/boot.sh',
  rename: ['hooks/pvnfs', 'scripts/init-top/pvnfs', 'scripts/pvnfs'],
  install_dir: initramfs)
