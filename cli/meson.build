sources = files(
  'commands/convert.c',
  'commands/diff.c',
  'commands/info.c',
  'commands/log.c',
  'commands/ls.c',
  'commands/repair.c',
  'commands/show.c',
  'commands/verify.c',
  'main.c',
  'support/command.c',
  'support/completion.c',
  'support/elements.c',
  'support/finite.c',
  'support/input.c',
  'support/manual.c',
  'support/nearest.c',
  'support/print.c',
  'support/progress.c',
  'support/steps.c',
)
command = executable('achar', sources, dependencies: achar, install: true)
subdir('printed')
