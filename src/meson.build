sources = []
subdir('base')
subdir('formats')
subdir('archive')

includes = include_directories('.', '../include')
system_libraries = [
  dependency('zlib'),
  dependency('threads'),
  meson.get_compiler('c').find_library('m', required: false),
]

# The wheel holds the command and the extensions, which link the library statically.
standalone = not get_option('python')

library = static_library('achar', sources,
  include_directories: includes,
  dependencies: system_libraries,
  gnu_symbol_visibility: 'hidden',
  pic: true,
  install: standalone)
achar = declare_dependency(
  link_with: library, include_directories: includes, dependencies: system_libraries)

if standalone
  shared = shared_library('achar',
    link_whole: library,
    dependencies: system_libraries,
    version: meson.project_version(),
    install: true)
  install_headers('../include/achar.h')
  import('pkgconfig').generate(shared,
    libraries_private: system_libraries,
    description: 'Read, verify and write machine-learning checkpoints')
endif
