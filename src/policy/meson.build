shared_sources += files('holdback.c')
host_sources += files(
  'address.c',
  'decide.c',
  'file.c',
  'labels.c',
  'narrow.c',
  'origin.c',
  'policy.c',
  'rule.c',
  'secret.c',
  'target.c',
  'tools.c',
)
