cmocka = dependency('cmocka')

units = {}
foreach name : ['artifacts', 'buffer', 'calls', 'mux', 'text', 'units']
  units += {name: host_dep}
endforeach

if has_microvm
  vmm_dep = declare_dependency(
    include_directories: src_include,
    link_with: static_library('vmm', vmm_parts, include_directories: src_include),
  )
  units += {'devices': vmm_dep, 'vm_state': vmm_dep}

  # Without libFuzzer they are only compiled, for the warnings and for clang-tidy.
  foreach name : ['devices', 'snapshot']
    source = 'fuzz/fuzz_' + name + '.c'
    if get_option('fuzz')
      executable('fuzz-' + name, source, dependencies: vmm_dep, link_args: '-fsanitize=fuzzer')
    else
      static_library('fuzz-' + name, source, dependencies: vmm_dep)
    endif
  endforeach
endif

foreach name, part : units
  test(
    name,
    executable('test-' + name, 'unit/test_' + name + '.c', dependencies: [part, cmocka]),
    timeout: 120,
  )
endforeach
