python = import('python').find_installation(pure: false)

install_subdir('achar',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: ['__pycache__'])
subdir('ext')
