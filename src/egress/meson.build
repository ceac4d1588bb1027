host_sources += files(
  'approvals_wait.c',
  'authority.c',
  'authority_file.c',
  'carry.c',
  'connection.c',
  'credentials.c',
  'definition.c',
  'dial.c',
  'exchange.c',
  'foreign.c',
  'header_rule.c',
  'keyring.c',
  'labels_page.c',
  'mask.c',
  'placeholder.c',
  'proxy_tls.c',
  'request.c',
  'seal.c',
  'secret_set.c',
  'secrets_link.c',
  'secrets_spawn.c',
  'sigv4.c',
  'sniff.c',
  'source.c',
  'transform.c',
  'upstream.c',
  'websocket.c',
)
proxy_sources = files('proxy.c')
host_programs += {'cloche-proxy': [proxy_sources, [openssl]]}
secrets_sources = files('secrets.c')
host_programs += {'cloche-secrets': [secrets_sources, []]}
