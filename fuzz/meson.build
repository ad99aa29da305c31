foreach target : ['file', 'floats', 'json', 'members', 'pickle', 'plain']
  sources = ['fuzz_' + target + '.c', 'exercise.c']
  if get_option('fuzzers')
    executable('fuzz_' + target, sources, dependencies: achar, link_args: '-fsanitize=fuzzer')
  endif
  if get_option('tests')
    replay = executable('replay_' + target, sources, 'replay.c', dependencies: achar)
    test('replay_' + target, replay, args: corpus / target, env: test_env)
  endif
endforeach
