project('achar', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.1',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2', 'b_ndebug=if-release'])

add_project_arguments('-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64', language: 'c')
add_project_arguments('-DACHAR_BUILD_VERSION="@0@"'.format(meson.project_version()), language: 'c')
if get_option('fuzzers')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all', language: 'c')
endif

subdir('src')
subdir('cli')
if get_option('python')
  subdir('python')
endif
if get_option('tests')
  subdir('tests/c')
endif
subdir('fuzz')
