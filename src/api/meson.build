api_sources = files(
  'api.c',
  'build_history.c',
  'build_plan.c',
  'build_queue.c',
  'builds.c',
  'certificate.c',
  'console_address.c',
  'console_sessions.c',
  'drain.c',
  'fields.c',
  'https.c',
  'inward.c',
  'keys.c',
  'lists.c',
  'log_requests.c',
  'main.c',
  'node.c',
  'revocation.c',
  'routes.c',
  'samples.c',
  'sandboxes.c',
  'secret_routes.c',
  'secret_settings.c',
  'settings.c',
  'snapshots.c',
  'start_command.c',
  'tasks.c',
  'template_routes.c',
  'template_views.c',
  'templates.c',
  'tokens.c',
  'uploads.c',
  'views.c',
)
start_script = import('fs').read('start_command.sh').replace('\\', '\\\\').replace('\n', '\\n')
start_macros = configuration_data()
start_macros.set_quoted('START_COMMAND_SCRIPT', start_script)
api_sources += configure_file(output: 'start_command_script.h', configuration: start_macros)
host_sources += files('confinement.c') # which the tests' stand-in for the API shares
host_programs += {'cloche-api': [api_sources, [cluster_libraries, sqlite, zlib]]}
