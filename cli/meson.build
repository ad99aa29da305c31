sources = files(
  'command.c',
  'convert.c',
  'diff.c',
  'elements.c',
  'findings.c',
  'info.c',
  'input.c',
  'ls.c',
  'main.c',
  'output.c',
  'print.c',
  'progress.c',
  'repair.c',
  'show.c',
  'verify.c',
)
command = executable('achar', sources, dependencies: achar, install: true)
