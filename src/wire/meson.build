shared_sources += files(
  'batch.c',
  'file_capabilities.c',
  'layer.c',
  'layer_write.c',
  'mux.c',
  'protocol.c',
  'tree.c',
)
host_sources += files('control.c', 'monitor_link.c', 'system_folders.c', 'tunnel.c')
