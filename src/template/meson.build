host_sources += files(
  'checksum.c',
  'finish_image.c',
  'recipe.c',
  'scratch.c',
  'snapshot.c',
  'store.c',
)
