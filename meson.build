project(
  'cloche',
  'c',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: [
    'c_std=gnu11',
    'buildtype=debugoptimized',
    'warning_level=2',
    'b_pie=true',
  ],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DCLOCHE_VERSION="@0@"'.format(meson.project_version()),
  '-fstack-protector-strong',
  '-fstack-clash-protection',
  '-ffunction-sections',
  '-Wformat=2',
  '-Wmissing-prototypes',
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wvla',
  language: 'c',
)
add_project_link_arguments('-Wl,-z,relro,-z,now,--gc-sections', language: 'c')

sanitized = get_option('b_sanitize') != 'none'
if sanitized
  add_project_arguments('-fno-sanitize-recover=all', language: 'c')
elif get_option('optimization') != '0'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif

subdir('src')

# Everything lands in the top of the build folder, and is installed into one folder, because cloche
# looks for its helpers beside itself.
home = get_option('libexecdir') / 'cloche'
programs = {}
foreach name, parts : host_programs
  programs += {
    name: executable(name, parts[0], dependencies: [host_dep, parts[1]], install: true, install_dir: home),
  }
endforeach

# These run where there is no C library to load, and so without the sanitizers' run-time. In a
# sanitized build they trap on undefined behaviour instead.
bare = ['b_sanitize=none']
bare_args = sanitized ? ['-fsanitize=undefined', '-fsanitize-undefined-trap-on-error'] : []
static_sources = {'cloche-agent': agent_sources, 'cloche-init': init_sources, 'cloche-sudo': sudo_sources}
has_microvm = host_machine.cpu_family() == 'x86_64'
if has_microvm
  static_sources += {'cloche-preinit': preinit_sources, 'cloche-vmm': vmm_sources}
endif
static_programs = {}
foreach name, sources : static_sources
  # The monitor faces a hostile guest from the host's side, so its addresses are random.
  random_base = name == 'cloche-vmm'
  static_programs += {
    name: executable(
      name,
      sources,
      include_directories: src_include,
      dependencies: name == 'cloche-agent' ? agent_libraries : [],
      c_args: bare_args,
      link_args: random_base ? '-static-pie' : '-static',
      pie: random_base,
      override_options: bare + ['b_pie=false'],
      install: name != 'cloche-preinit',
      install_dir: home,
    ),
  }
endforeach
# The guest's Python loads it, so it must ask for no version of the host's C library.
shared_module(
  'cloche-heap',
  heap_sources,
  include_directories: src_include,
  link_args: '-nostdlib',
  name_prefix: '',
  override_options: bare,
  install: true,
  install_dir: home,
)
import('fs').copyfile(worker_source, 'cloche-worker.py', install: true, install_dir: home)
import('fs').copyfile(fetch_source, 'cloche-fetch.py', install: true, install_dir: home)
# It names the program, so each place has its own. deploy/ makes the one that is installed.
configure_file(
  input: 'deploy/cloche.apparmor.in',
  output: 'cloche.apparmor',
  configuration: {'HOME': meson.current_build_dir()},
)
if has_microvm
  shared_module(
    'cloche-qemu-shim',
    qemu_shim_sources,
    include_directories: src_include,
    name_prefix: '',
    gnu_symbol_visibility: 'hidden', # some of our functions have the names of QEMU's
    override_options: bare,
    install: true,
    install_dir: home,
  )
  custom_target(
    output: 'cloche-initramfs.cpio',
    input: [
      static_programs['cloche-preinit'],
      static_programs['cloche-agent'],
      worker_source,
    ],
    command: [find_program('scripts/pack-initramfs'), '@OUTPUT@', '@INPUT@'],
    install: true,
    install_dir: home,
  )
endif
run_command(
  'ln', '-sfn', meson.current_source_dir() / 'templates', meson.current_build_dir() / 'templates',
  check: true,
)

subdir('deploy')

if get_option('tests')
  subdir('tests')
endif
