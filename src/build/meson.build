host_sources += files(
  'dockerfile.c',
  'dockerfile_child.c',
  'job.c',
  'reference.c',
)
builder_sources = files(
  'context.c',
  'copy_step.c',
  'from_step.c',
  'ignore.c',
  'logins.c',
  'main.c',
  'progress.c',
  'pull.c',
  'run_order.c',
  'run_step.c',
  'skopeo.c',
  'stage.c',
  'step_secrets.c',
  'steps.c',
)
host_programs += {'cloche-builder': [builder_sources, []]}
