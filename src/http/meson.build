http_sources = files(
  'frames.c',
  'head.c',
  'link.c',
  'reader.c',
  'upload.c',
)
host_sources += http_sources
