host_sources += files(
  'asking.c',
  'authority.c',
  'authority_file.c',
  'carry.c',
  'connection.c',
  'credentials.c',
  'dial.c',
  'exchange.c',
  'foreign.c',
  'link.c',
  'mask.c',
  'request.c',
  'secrets_spawn.c',
  'sigv4.c',
  'sniff.c',
  'source.c',
  'taint.c',
  'tls.c',
  'upstream.c',
)
proxy_sources = files('proxy.c')
host_programs += {'cloche-proxy': [proxy_sources, [openssl]]}
secrets_sources = files('secrets.c')
host_programs += {'cloche-secrets': [secrets_sources, []]}
