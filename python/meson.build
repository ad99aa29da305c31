python = import('python').find_installation(pure: false)

# Meson has no pattern for leaving a folder out at every depth.
list_caches = '''
import pathlib, sys
root = pathlib.Path(sys.argv[1])
print(*(path.parent.relative_to(root) / "__pycache__" for path in root.rglob("__init__.py")))
'''
caches = run_command(python, '-c', list_caches, meson.current_source_dir() / 'achar', check: true)

install_subdir('achar',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: caches.stdout().split())
subdir('ext')
