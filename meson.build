project('pvnfs', 'c',
  version: '0.1.0',
  license: 'GPL-3.0-or-later',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized',
                    'b_ndebug=false'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPVNFS_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wvla', '-Wformat=2', '-Wno-format-nonliteral', '-Wstrict-prototypes',
  '-Wmissing-prototypes', '-Wno-unused-parameter', '-Wno-missing-field-initializers',
  '-fstack-protector-strong', '-fstack-clash-protection',
  # Coroutines switch stacks, which a hardware shadow stack would take for an attack.
  cc.get_supported_arguments('-fcf-protection=none'),
  language: 'c')
if get_option('b_sanitize') == 'none' and get_option('optimization') != '0'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all', language: 'c')
endif

root_inc = include_directories('.')
jansson = dependency('jansson')

# Each folder may use only the ones above it here.
subdir('core')
subdir('proto')
subdir('backend')
subdir('cache')
subdir('snapshot')
subdir('trace')
subdir('stack')
subdir('guest-driver')
subdir('bench')

subdir('daemon')

subdir('cli')

executable('pvnfsd', daemon_sources, dependencies: daemon_deps, install: true)
executable('pvnfs', cli_sources, dependencies: cli_deps, install: true)

subdir('man')
subdir('dist')
if get_option('guest')
  subdir('guest-driver/guest')
endif
if get_option('tests')
  subdir('tests')
endif
