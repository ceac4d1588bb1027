mcp_sources = files(
  'file_tools.c',
  'mcp_session.c',
  'reply.c',
  'results.c',
  'rpc.c',
  'run_tools.c',
  'tool_table.c',
)
