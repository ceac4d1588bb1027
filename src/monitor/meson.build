host_sources += files(
  'monitor.c',
  'private_monitor.c',
  'sandbox_log_requests.c',
  'sandbox_requests.c',
  'saved_requests.c',
  'seal_requests.c',
  'task_requests.c',
)
