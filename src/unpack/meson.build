accounts_sources = files('accounts.c', 'place.c', 'text_file.c') # which a fuzzer shares
unpack_sources = accounts_sources + files(
  'copy.c',
  'decompress.c',
  'hand_over.c',
  'main.c',
  'prepare_image.c',
  'prepare_sdk.c',
  'restore.c',
  'streams.c',
  'tar.c',
)
host_programs += {'cloche-unpack': [unpack_sources, [libarchive]]}
