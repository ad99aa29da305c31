corpus = meson.project_source_root() / 'fuzz' / 'corpus'
test_env = {'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1', 'CORPUS': corpus}

support = static_library('support',
  run_command('find', '.', '-name', '*.c', '!', '-name', 'test_*', check: true).stdout().split(),
  dependencies: achar)
foreach source : run_command('find', '.', '-name', 'test_*.c', check: true).stdout().split()
  name = import('fs').stem(source)
  test(name, executable(name, source, link_with: support, dependencies: achar),
    env: test_env, timeout: 300)
endforeach
