# What a unit test links too.
ended_commands_sources = files('ended_commands.c')
download_sources = files('download.c') # which a fuzzer shares
agent_sources += ended_commands_sources + download_sources + files(
  'activity.c',
  'batches.c',
  'call.c',
  'command.c',
  'contents.c',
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
