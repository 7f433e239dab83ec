# cli/bench_compare.c finds the package in the build directory, or where it is installed.
foreach name : ['__init__', '__main__', 'agent', 'catalog', 'counters', 'figures', 'guest', 'host',
    'layout', 'linux', 'machine', 'markup', 'nas', 'native', 'options', 'plan', 'plots', 'portmap',
    'processes', 'report', 'results', 'session', 'storage', 'svg', 'verdicts', 'wiring']
  fs.copyfile(name + '.py', install: true, install_dir: helpers_dir / 'compare')
endforeach
fs.copyfile('report.css', install: true, install_dir: helpers_dir / 'compare')
