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

# `python -m achar` links them too.
commands = declare_dependency(
  link_with: static_library('commands', sources,
    dependencies: achar, gnu_symbol_visibility: 'hidden', pic: true),
  include_directories: '.',
  dependencies: achar)
command = executable('achar', 'program.c', dependencies: commands, install: true)
subdir('printed')
