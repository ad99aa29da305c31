corpus = meson.project_source_root() / 'fuzz' / 'corpus'
test_env = {'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1', 'CORPUS': corpus}

support = static_library('support', 'faults.c', 'support.c', dependencies: achar)

names = [
  'test_api',
  'test_api_convert',
  'test_crc32',
  'test_damage',
  'test_diff_and_convert',
  'test_faults',
  'test_floats',
  'test_limits',
  'test_output',
  'test_packs',
  'test_pickle_opcodes',
  'test_pickle_values',
  'test_repair',
  'test_round_trip',
]
foreach name : names
  test(name, executable(name, name + '.c', link_with: support, dependencies: achar),
    env: test_env, timeout: 300)
endforeach
