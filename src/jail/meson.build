seccomp_sources = files(
  'seccomp_api.c',
  'seccomp_client.c',
  'seccomp_compile.c',
  'seccomp_container.c',
  'seccomp_groups.c',
  'seccomp_monitor.c',
  'seccomp_proxy.c',
  'seccomp_relay.c',
  'seccomp_skopeo.c',
)
seccomp_compiler = executable(
  'seccomp-compile',
  seccomp_sources,
  include_directories: src_include,
  implicit_include_directories: false, # or <seccomp.h> would be ours
  dependencies: dependency('libseccomp', version: '>= 2.5.4'),
)
seccomp_filters = custom_target(output: 'seccomp_filters.c', command: [seccomp_compiler, '@OUTPUT@'])

host_sources += seccomp_filters
host_sources += files(
  'cgroup.c',
  'cgroup_host.c',
  'child.c',
  'jail.c',
  'loop.c',
  'mounts.c',
  'outer_container.c',
  'privilege.c',
  'rootless.c',
  'userns.c',
)
init_sources = files('init.c')
