python = import('python').find_installation(pure: false)

# Meson has no pattern for leaving a folder out at every depth.
subpackages = [
  '_checkpoints',
  '_classes',
  '_code',
  '_fingerprint',
  '_gate',
  '_native',
  '_rebuild',
  '_reducers',
  '_reducers/torch',
  '_torch',
  'integrations',
  'integrations/dcp',
]
caches = ['__pycache__']
foreach package : subpackages
  caches += package / '__pycache__'
endforeach

install_subdir('achar',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: caches)
subdir('ext')
