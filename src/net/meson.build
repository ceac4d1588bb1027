host_sources += files(
  'connections.c',
  'console_page.c',
  'console_site.c',
  'destination.c',
  'endpoint.c',
  'forward.c',
  'http_client.c',
  'listener.c',
  'network_only.c',
  'peer.c',
  'signed_request.c',
  'tls.c',
)
