# What a unit test links too.
ended_commands_sources = files('ended_commands.c')
agent_sources += ended_commands_sources + files(
  'activity.c',
  'batches.c',
  'call.c',
  'command.c',
  'contents.c',
  'download.c',
  'entries.c',
  'envd.c',
  'handover.c',
  'launch.c',
  'layer_transfer.c',
  'outcomes.c',
  'processes.c',
  'readings.c',
  'watch.c',
)
