host_sources += files(
  'dockerfile.c',
  'job.c',
  'reference.c',
)
builder_sources = files(
  'context.c',
  'ignore.c',
  'main.c',
  'pull.c',
  'run_step.c',
  'stage.c',
  'steps.c',
)
host_programs += {'cloche-builder': [builder_sources, []]}
