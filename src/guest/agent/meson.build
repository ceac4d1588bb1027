agent_sources += files(
  'files.c',
  'jobs.c',
  'main.c',
  'services.c',
  'shown_mounts.c',
  'system.c',
  'thrashing.c',
  'trust.c',
  'warm.c',
)
preinit_sources = shared_sources + files('preinit.c')
worker_source = files('worker.py')
