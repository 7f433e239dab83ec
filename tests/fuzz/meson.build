# Each target is NAME.c here, with what it links. NAME.dict and seeds/NAME/ are used if they exist.
fuzz_targets = {}

fuzz_targets += {'source': [stack]}

fuzz_targets += {'virtq': [proto]}

fuzz_targets += {'state': [proto]}

fuzz_targets += {'capture': [trace_tools], 'trace': [replay]}

fuzz_targets += {'fuse': [session, declare_dependency(sources: 'strict_fs.c',
  link_args: '-Wl,--wrap=now_ns,--wrap=loop_now,--wrap=loop_defer,--wrap=log_write')]}

fuzz_targets += {'nfs4': [proto]}

fuzz_targets += {'nfs3': [proto]}

fuzz_targets += {'smb': [backend]}
fuzz_targets += {'acl': [proto]}
fuzz_targets += {'journal': [snapshot]}

fuzz_targets += {'store': [cache, declare_dependency(sources: '../unit/cache/fakes.c',
  compile_args: '-DFILE_WORDS=(10*KIB)',
  link_args: '-Wl,--wrap=log_write')]}

fuzzers = []
foreach name, dependencies : fuzz_targets
  fuzzers += executable('fuzz-' + name, name + '.c', dependencies: dependencies,
    link_args: '-fsanitize=fuzzer')
endforeach
alias_target('fuzzers', fuzzers)
