agent_sources += files(
  'call.c',
  'clocks.c',
  'command.c',
  'contents.c',
  'entries.c',
  'launch.c',
  'layer.c',
  'processes.c',
  'steward.c',
  'usage.c',
  'watch.c',
)
