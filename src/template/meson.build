host_sources += files(
  'checksum.c',
  'finish_image.c',
  'names.c',
  'recipe.c',
  'scratch.c',
  'snapshot.c',
  'snapshot_budget.c',
  'stack.c',
  'store.c',
  'store_collect.c',
  'tag_table.c',
  'tags.c',
)
