run_init = executable('init',
  'init/command.c', 'init/main.c', 'init/mounts.c', 'init/port.c',
  include_directories: root_inc,
  link_args: ['-static', '-s'],
  override_options: ['b_sanitize=none', 'b_pie=false'])

cli_sources += custom_target('embedded',
  input: ['embedded.S', run_init, 'fetch-kernel.sh'],
  output: 'embedded.o',
  command: [cc.cmd_array(), '-c', '@INPUT0@', '-o', '@OUTPUT@',
            '-DINIT_PROGRAM="@INPUT1@"', '-DFETCH_KERNEL_SCRIPT="@INPUT2@"'])

cli_sources += files('child.c', 'initramfs.c', 'kernel.c', 'kvm.c', 'options.c', 'qemu.c',
                     'relay.c', 'share.c', 'wait.c')
