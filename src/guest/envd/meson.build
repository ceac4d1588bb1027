agent_sources += files(
  'call.c',
  'clocks.c',
  'command.c',
  'contents.c',
  'entries.c',
  'envd.c',
  'launch.c',
  'layer_transfer.c',
  'processes.c',
  'usage.c',
  'watch.c',
)
