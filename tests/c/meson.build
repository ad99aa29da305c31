support = run_command('find', '.', '-name', '*.c', '!', '-name', 'test_*', check: true).stdout().split()
foreach source : run_command('find', '.', '-name', 'test_*.c', check: true).stdout().split()
  name = import('fs').stem(source)
  test(name, executable(name, source, support, dependencies: achar),
    env: {'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1'}, timeout: 300)
endforeach
