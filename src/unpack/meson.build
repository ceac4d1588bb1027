unpack_sources = files(
  'accounts.c',
  'copy.c',
  'decompress.c',
  'hand_over.c',
  'main.c',
  'place.c',
  'prepare_image.c',
  'prepare_sdk.c',
  'restore.c',
  'streams.c',
  'tar.c',
  'text_file.c',
)
host_programs += {'cloche-unpack': [unpack_sources, [libarchive]]}
