cmocka = dependency('cmocka')

units = {}
foreach name : ['artifacts', 'buffer', 'calls', 'demand', 'dockerfile', 'git', 'grants', 'http', 'log', 'log_budget', 'masking', 'mux', 'network', 'policy', 'record', 'relay_link', 'tag_table', 'text', 'units']
  units += {name: host_dep}
endforeach

units += {'ended_commands': declare_dependency(dependencies: host_dep, sources: ended_commands_sources)}
units += {'batch': host_dep, 'learn': host_dep}
units += {'tls_cache': [host_dep, openssl]}

# A stand-in for the guest takes the place of the call that fetches its changes.
changes_dep = declare_dependency(
  dependencies: host_dep,
  sources: results_store_sources,
  link_args: '-Wl,--wrap=transfer_get',
)
units += {'changes': changes_dep}

guest_net_dep = declare_dependency(dependencies: host_dep, sources: guest_parsers)

# Stand-ins take the place of the image's files, of the store, and of the child that parses for root.
edits_dep = declare_dependency(
  sources: [accounts_sources, text_edit_sources],
  link_args: '-Wl,--wrap=text_file_read,--wrap=text_file_write,--wrap=text_file_add_line',
)
store_dep = declare_dependency(
  dependencies: [openssl, dependency('expat')],
  sources: s3_http_sources,
  link_args: '-Wl,--wrap=http_client_init,--wrap=http_client_call,--wrap=s3_get,--wrap=child_call',
)

fuzzers = {
  'artifacts': host_dep,
  'batch': host_dep,
  'bodies': [host_dep, openssl, zlib],
  'changes': changes_dep,
  'channel': host_dep,
  'dns': guest_net_dep,
  'dockerfile': host_dep,
  'edits': [host_dep, edits_dep],
  'git': host_dep,
  'headers': [host_dep, declare_dependency(sources: download_sources)],
  'http': [host_dep, openssl],
  'ignore': [host_dep, declare_dependency(sources: ignore_sources)],
  'layer': host_dep,
  'names': host_dep,
  'origin': host_dep,
  'policy': host_dep,
  'receipt': host_dep,
  'request': [host_dep, declare_dependency(sources: body_sources)],
  'sni': [host_dep, openssl],
  'store': [host_dep, store_dep],
  'tunnel': host_dep,
  'words': [host_dep, openssl],
}

if has_microvm
  vmm_dep = declare_dependency(
    include_directories: src_include,
    link_with: static_library('vmm', vmm_parts, include_directories: src_include),
  )
  model_dep = declare_dependency(dependencies: vmm_dep, link_args: '-Wl,--wrap=ioctl')
  units += {'cpuid': vmm_dep, 'devices': vmm_dep, 'kvm': model_dep, 'qmp': host_dep, 'vm_state': vmm_dep}
  fuzzers += {'devices': vmm_dep, 'snapshot': vmm_dep}
endif

foreach name, part : fuzzers
  source = 'fuzz/fuzz_' + name + '.c'
  if get_option('fuzz')
    executable('fuzz-' + name, source, dependencies: part, link_args: '-fsanitize=fuzzer')
  else
    replay = executable('replay-' + name, source, 'fuzz/replay.c', dependencies: [part, host_dep])
    test('corpus-' + name, replay, args: files('fuzz/corpus' / name + '.txt'), timeout: 120)
  endif
endforeach

foreach name, part : units
  test(
    name,
    executable('test-' + name, 'unit/test_' + name + '.c', dependencies: [part, cmocka]),
    timeout: 120,
  )
endforeach

executable(
  'hostile-agent',
  'hostile/agent.c',
  shared_sources,
  include_directories: src_include,
  link_args: '-static',
  override_options: bare + ['b_pie=false'],
)

# For stand-ins of the host's confined programs.
probe_dep = declare_dependency(
  dependencies: host_dep,
  link_with: static_library('probe', 'hostile/probe.c', include_directories: src_include),
)
executable('hostile-dropper', 'hostile/dropper.c', dependencies: probe_dep)
executable('hostile-api', 'hostile/api.c', dependencies: probe_dep)
foreach name : ['skopeo', 'unpack']
  executable(
    'hostile-' + name,
    'hostile' / name + '.c',
    'hostile/probe.c',
    shared_sources,
    include_directories: src_include,
    link_args: '-static',
    override_options: bare + ['b_pie=false'],
  )
endforeach

# Each of these programs with the probe linked in, in front of the functions that are named.
stand_ins = {
  'cloche': [
    'commands.c',
    [
      'artifacts_receive',
      'choose_tier',
      'copy_in',
      'copy_out',
      'dockerfile_parse',
      'exec_run',
      'http_link_read_head',
      'mcp_serve',
      'read',
      'receipt_draft',
      'receipt_open',
      'sandbox_call',
      'task_create',
    ],
  ],
  'cloche-builder': ['builder.c', ['dockerfile_expand', 'ignore_covers', 'json_loadb', 'sandbox_open']],
  'cloche-gateway': ['gateway.c', ['http_client_call', 'route_serve']],
  'cloche-keeper': ['relay.c', ['packet_receive', 'policy_load', 'relay_main', 'relay_request']],
  'cloche-s3': ['s3.c', ['http_client_call', 's3_keys_init']],
  'cloche-store': ['store.c', ['json_loadb']],
}
foreach name, parts : stand_ins
  wraps = []
  foreach function : parts[1]
    wraps += '-Wl,--wrap=' + function
  endforeach
  executable(
    'hostile-' + name,
    'hostile' / parts[0],
    objects: programs[name].extract_all_objects(recursive: false),
    dependencies: [probe_dep, host_programs[name][1]],
    link_args: wraps,
  )
endforeach
