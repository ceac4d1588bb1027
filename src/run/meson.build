host_sources += files(
  'artifacts.c',
  'choice.c',
  'deputy.c',
  'host_mounts.c',
  'inputs.c',
  'mounts_seal.c',
  'patch.c',
  'rerun.c',
  'run.c',
  'self_test.c',
  'transfer.c',
)
