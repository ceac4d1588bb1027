src_include = include_directories('.')

# What the host and the guest agent both link. It needs nothing but the C library.
shared_sources = files(
  'base/buffer.c',
  'base/error.c',
  'base/io.c',
  'base/packet.c',
  'base/process.c',
  'base/walk.c',
  'policy/holdback.c',
  'wire/mux.c',
  'wire/protocol.c',
  'wire/tree.c',
)

agent_sources = shared_sources + files(
  'guest/agent.c',
  'guest/confine.c',
  'guest/files.c',
  'guest/jobs.c',
  'guest/landlock.c',
  'guest/spawn.c',
  'guest/system.c',
  'guest/warm.c',
)
statx_shim_sources = files('guest/statx_shim.c')
worker_source = files('guest/worker.py')
init_sources = files('jail/init.c')

seccomp_filters = custom_target(
  output: 'seccomp_filters.c',
  command: [
    executable(
      'seccomp-compile',
      'jail/seccomp_compile.c',
      dependencies: dependency('libseccomp', version: '>= 2.5.4'),
    ),
    '@OUTPUT@',
  ],
)

host_libraries = [dependency('jansson', version: '>= 2.13'), dependency('nettle')]
host_dep = declare_dependency(
  include_directories: src_include,
  dependencies: host_libraries,
  link_with: static_library(
    'host',
    shared_sources,
    seccomp_filters,
    'base/digest.c',
    'base/json.c',
    'base/paths.c',
    'base/text.c',
    'base/units.c',
    'jail/cgroup.c',
    'jail/cgroup_host.c',
    'jail/jail.c',
    'jail/mounts.c',
    'sandbox/artifacts.c',
    'sandbox/calls.c',
    'sandbox/control.c',
    'sandbox/inputs.c',
    'sandbox/keeper_spawn.c',
    'sandbox/limits.c',
    'sandbox/machine.c',
    'sandbox/pool.c',
    'sandbox/sandbox.c',
    'sandbox/server.c',
    'sandbox/server_link.c',
    'sandbox/start.c',
    'sandbox/task.c',
    'sandbox/transfer.c',
    'template/recipe.c',
    'template/seal.c',
    'template/snapshot.c',
    'template/store.c',
    'tiers/container.c',
    'tiers/guest_tools.c',
    'tiers/gvisor.c',
    'tiers/runsc.c',
    'tiers/tier.c',
    dependencies: host_libraries,
  ),
)

keeper_sources = files('sandbox/keeper.c')
cli_sources = files(
  'cli/args.c',
  'cli/doctor.c',
  'cli/main.c',
  'cli/output.c',
  'cli/report.c',
  'cli/run.c',
  'cli/run_options.c',
  'cli/serve.c',
  'cli/status.c',
  'cli/template.c',
)
