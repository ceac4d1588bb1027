host_sources += files(
  'artifacts.c',
  'choice.c',
  'folders.c',
  'inputs.c',
  'patch.c',
  'rerun.c',
  'self_test.c',
  'task.c',
  'transfer.c',
)
