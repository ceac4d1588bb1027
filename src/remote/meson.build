host_programs += {'cloche-remote': [files('far_end.c', 'link_carrier.c', 'main.c'), openssl]}
