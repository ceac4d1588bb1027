host_sources += files(
  'connections.c',
  'destination.c',
  'endpoint.c',
  'forward.c',
  'listener.c',
  'peer.c',
  'tls.c',
)
