host_sources += files(
  'log_watch.c',
  'monitor.c',
  'private_monitor.c',
  'sandbox_log_requests.c',
  'sandbox_requests.c',
  'saved_requests.c',
  'seal_requests.c',
  'task_requests.c',
)
