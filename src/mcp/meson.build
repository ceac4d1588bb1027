mcp_sources = files(
  'files.c',
  'reply.c',
  'running.c',
  'server.c',
  'tools.c',
  'use.c',
  'workbench.c',
)
