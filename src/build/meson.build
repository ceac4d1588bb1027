host_sources += files(
  'answer.c',
  'dockerfile.c',
  'dockerfile_child.c',
  'job.c',
  'platform.c',
  'reference.c',
)
builder_sources = files(
  'context.c',
  'copy_step.c',
  'from_step.c',
  'ignore.c',
  'image_config.c',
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
