cmocka = dependency('cmocka')

foreach name : ['artifacts', 'buffer', 'calls', 'mux', 'text', 'units']
  test(
    name,
    executable('test-' + name, 'unit/test_' + name + '.c', dependencies: [host_dep, cmocka]),
    timeout: 120,
  )
endforeach
