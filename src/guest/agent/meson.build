agent_sources += files(
  'files.c',
  'jobs.c',
  'local_port.c',
  'main.c',
  'services.c',
  'shown_mounts.c',
  'system.c',
  'thrashing.c',
  'trust.c',
  'warm.c',
  'warm_up.c',
)
preinit_sources = shared_sources + files('preinit.c')
worker_source = files('worker.py')
