host_sources += files(
  'approvals.c',
  'budget.c',
  'documents.c',
  'gate.c',
  'journal.c',
  'mandate.c',
  'marks.c',
  'receipt.c',
  'signing.c',
)
