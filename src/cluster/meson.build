host_sources += files(
  'archive.c',
  'catalog.c',
  'catalog_names.c',
  'config.c',
  'document.c',
  's3.c',
  'saved_transfer.c',
  'secrets_key.c',
  'store_spawn.c',
  'unpacking.c',
)
s3_http_sources = files('s3_http.c') # which a fuzzer shares
s3_sources = s3_http_sources + files('s3_keys.c', 's3_main.c', 's3_service.c')
host_programs += {
  'cloche-s3': [s3_sources, [openssl, libcurl, dependency('expat')]],
  'cloche-store': [files('store_main.c'), []],
}
