foreach part : ['archive', 'code', 'digest', 'loader', 'walk']
  sources = run_command('find', part, '-name', '*.c', check: false).stdout().split()
  if sources.length() > 0
    python.extension_module(part, sources, dependencies: achar, subdir: 'achar/_native', install: true)
  endif
endforeach
