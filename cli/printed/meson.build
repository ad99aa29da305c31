# The manual page and the shells' completion, which the command prints from its table of options.

# In a wheel, `datadir` is the environment's root, and there is no `mandir`.
share = get_option('python') ? get_option('datadir') / 'share' : get_option('datadir')
man = get_option('python') ? share / 'man' : get_option('mandir')
printed = {
  'man': ['achar.1', man / 'man1'],
  'bash': ['achar', share / 'bash-completion/completions'],
  'zsh': ['_achar', share / 'zsh/site-functions'],
}
if meson.can_run_host_binaries()
  foreach kind, place : printed
    custom_target(command: [command, '--print', kind],
      output: place[0], capture: true, install: true, install_dir: place[1])
  endforeach
endif
