backend_sources += files('credentials.c')

# Only a static libsmb2 will do: see hooks.h. scripts/get-libsmb2 builds one in the user's cache.
smb_root = get_option('libsmb2_dir')
if smb_root == ''
  smb_root = run_command('sh', '-c', 'printf %s "${XDG_CACHE_HOME:-$HOME/.cache}/pvnfs/libsmb2"',
    check: true).stdout()
endif
smb_cflags = ['-isystem', smb_root / 'include']
smb_library = cc.find_library('smb2', dirs: smb_root / 'lib', static: true,
  required: get_option('smb'))
libcrypto = dependency('libcrypto', required: get_option('smb'))
have_smb = smb_library.found() and libcrypto.found()
summary('SMB', have_smb ? 'yes' : 'no (scripts/get-libsmb2 gets the library)')

if have_smb
  libsmb2 = declare_dependency(dependencies: smb_library, compile_args: smb_cflags)
  hooks = []
  foreach name : ['readv', 'writev', 'random', 'srandom', 'AES128_ECB_encrypt', 'smb2_add_iovector',
                  'smb2_calc_signature', 'smb2_cmd_session_setup_async', 'smb2_cmd_set_info_async',
                  'smb2_decode_file_all_info', 'smb2_decode_header', 'smb2_pdu_add_signature',
                  'smb3_decrypt_pdu']
    hooks += '-Wl,--wrap=' + name
  endforeach
  backend_deps += [libsmb2, libcrypto, declare_dependency(link_args: hooks)]
  backend_sources += files('acl.c', 'attr.c', 'dir.c', 'file.c', 'hooks.c', 'link.c', 'lock.c',
    'login.c', 'mount.c', 'names.c', 'op.c', 'opening.c', 'path.c', 'ranges.c', 'remove.c',
    'session.c', 'steps.c', 'symlink.c')
else
  backend_sources += files('absent.c')
endif
