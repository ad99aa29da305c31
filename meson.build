project('achar', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.1',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2', 'b_ndebug=if-release'])

add_project_arguments('-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64', language: 'c')
if get_option('fuzzers')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all', language: 'c')
endif

# The header states the version too, so that it works as it stands. Editing it reruns this check.
header = import('fs').read('include/achar.h')
parts = meson.project_version().split('.')
foreach line : [
  '#define ACHAR_VERSION "@0@"'.format(meson.project_version()),
  '#define ACHAR_VERSION_MAJOR ' + parts[0],
  '#define ACHAR_VERSION_MINOR ' + parts[1],
  '#define ACHAR_VERSION_PATCH ' + parts[2],
]
  assert(header.contains(line + '\n'), 'include/achar.h has to say: ' + line)
endforeach

subdir('src')
subdir('cli')
if get_option('python')
  subdir('python')
endif
if get_option('tests')
  subdir('tests/c')
endif
subdir('fuzz')
