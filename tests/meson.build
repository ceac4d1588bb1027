cmocka = dependency('cmocka')

units = {}
foreach name : ['artifacts', 'buffer', 'calls', 'grants', 'mux', 'network', 'policy', 'text', 'units']
  units += {name: host_dep}
endforeach

guest_net_dep = declare_dependency(dependencies: host_dep, sources: guest_parsers)
fuzzers = {'dns': guest_net_dep, 'dockerfile': host_dep, 'http': proxy_dep, 'names': host_dep, 'origin': host_dep, 'sni': proxy_dep}

if has_microvm
  vmm_dep = declare_dependency(
    include_directories: src_include,
    link_with: static_library('vmm', vmm_parts, include_directories: src_include),
  )
  units += {'devices': vmm_dep, 'vm_state': vmm_dep}
  fuzzers += {'devices': vmm_dep, 'snapshot': vmm_dep}
endif

# Without libFuzzer they are only compiled, for the warnings and for clang-tidy.
foreach name, part : fuzzers
  source = 'fuzz/fuzz_' + name + '.c'
  if get_option('fuzz')
    executable('fuzz-' + name, source, dependencies: part, link_args: '-fsanitize=fuzzer')
  else
    static_library('fuzz-' + name, source, dependencies: part)
  endif
endforeach

foreach name, part : units
  test(
    name,
    executable('test-' + name, 'unit/test_' + name + '.c', dependencies: [part, cmocka]),
    timeout: 120,
  )
endforeach
