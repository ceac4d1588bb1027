shared_sources += files('holdback.c')
host_sources += files(
  'address.c',
  'decide.c',
  'file.c',
  'labels.c',
  'learn.c',
  'learn_paths.c',
  'learn_proposal.c',
  'narrow.c',
  'origin.c',
  'policy.c',
  'rule.c',
  'secret.c',
  'target.c',
  'tools.c',
)
