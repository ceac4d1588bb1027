src_include = include_directories('.')

# Linked in, since loading them would be a tenth of a pooled run.
http_parser = cc.find_library('http_parser', has_headers: 'http_parser.h', static: true)
host_libraries = [http_parser, dependency('jansson', version: '>= 2.14', static: true)]
foreach name : ['hogweed', 'nettle', 'gmp', 'xxhash', 'idn2', 'unistring']
  host_libraries += cc.find_library(name, static: true)
endforeach

# Loaded, and only by the programs that name them.
openssl = [dependency('openssl', version: '>= 3.0'), dependency('threads')]
cluster_libraries = openssl
libcurl = dependency('libcurl', version: '>= 7.84')
libarchive = dependency('libarchive', version: '>= 3.6')
sqlite = dependency('sqlite3', version: '>= 3.38')
zlib = dependency('zlib')

agent_libraries = [http_parser, cc.find_library('xxhash', static: true)]
foreach name : ['jansson', 'nettle', 'zlib']
  agent_libraries += dependency(name, static: true)
endforeach

# Each folder adds to these.
shared_sources = [] # for the host and the guest; they need nothing but the C library
host_sources = [] # one archive, from which each of the host's programs takes what it calls
host_programs = {} # for each name, the program's own sources and the libraries that it loads

subdir('base')
subdir('wire')
subdir('policy')
subdir('http')
subdir('jail')
subdir('net')
subdir('tiers')
subdir('template')
subdir('egress')
subdir('audit')
subdir('client')
subdir('run')
subdir('keeper')
subdir('monitor')
subdir('server')
subdir('cluster')
subdir('build')
subdir('mcp')
subdir('state')
subdir('api')
subdir('gateway')
subdir('remote')
subdir('export')
subdir('cli')
subdir('guest')
subdir('unpack')
subdir('vmm')

host_dep = declare_dependency(
  include_directories: src_include,
  dependencies: host_libraries,
  link_with: static_library('host', shared_sources, host_sources, dependencies: host_libraries),
)
