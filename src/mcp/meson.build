results_store_sources = files('results_store.c')
text_edit_sources = files('text_edit.c', 'utf16.c') # which a fuzzer shares

mcp_sources = results_store_sources + text_edit_sources + files(
  'background.c',
  'call_queue.c',
  'file_tools.c',
  'instructions.c',
  'mcp_log.c',
  'mcp_sandbox.c',
  'mcp_session.c',
  'media_type.c',
  'reply.c',
  'results.c',
  'results_notes.c',
  'results_out.c',
  'results_patch.c',
  'rpc.c',
  'run_tools.c',
  'state_tools.c',
  'tool_table.c',
  'tool_use.c',
)
