host_sources += files(
  'approvals.c',
  'budget.c',
  'documents.c',
  'gate.c',
  'labels_xattr.c',
  'log.c',
  'receipt.c',
  'signing.c',
  'task.c',
)
