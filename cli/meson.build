sources = run_command('find', '.', '-name', '*.c', check: true).stdout().split()
if sources.length() > 0
  command = executable('achar', sources, dependencies: achar, install: true)
endif
