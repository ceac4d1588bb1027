shared_sources += files(
  'layer.c',
  'mux.c',
  'protocol.c',
  'tree.c',
)
host_sources += files('control.c', 'monitor_link.c')
