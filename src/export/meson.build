export_sources = files('export_main.c', 'feed.c', 'otlp.c', 'otlp_records.c', 'receiver.c', 'webhook.c')
host_programs += {'cloche-export': [export_sources, [openssl, libcurl]]}
