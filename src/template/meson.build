host_sources += files(
  'checksum.c',
  'recipe.c',
  'scratch.c',
  'seal.c',
  'snapshot.c',
  'store.c',
)
