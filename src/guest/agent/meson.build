agent_sources += files(
  'changes.c',
  'closing.c',
  'files.c',
  'jobs.c',
  'ledger.c',
  'main.c',
  'services.c',
  'shown_mounts.c',
  'survey.c',
  'system.c',
  'thrashing.c',
  'warm.c',
)
preinit_sources = shared_sources + files('preinit.c')
heap_sources = files('heap.c')
worker_source = files('worker.py')
