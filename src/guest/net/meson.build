guest_parsers = files('dns.c', 'ip.c')
agent_sources += guest_parsers + files('net.c', 'tun.c')
