host_programs += {'cloche-remote': [files('main.c', 'far_end.c'), openssl]}
