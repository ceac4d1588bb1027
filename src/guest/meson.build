agent_sources = shared_sources + text_sources + http_sources
agent_sources += files(
  'cgroups.c',
  'confine.c',
  'disk.c',
  'memory.c',
  'proc.c',
  'spawn.c',
  'step_mounts.c',
  'trust.c',
)
sudo_sources = shared_sources + files('sudo.c')

subdir('net')
subdir('envd')
subdir('agent')
