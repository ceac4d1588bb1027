data = get_option('datadir')
places = {
  'BIN': get_option('prefix') / get_option('bindir'),
  'HOME': get_option('prefix') / home,
}

install_symlink('cloche', install_dir: get_option('bindir'), pointing_to: places['HOME'] / 'cloche')
install_subdir('../templates', install_dir: home, exclude_directories: 'python/__pycache__')
meson.add_install_script('install-runtimes', places['HOME'])

configure_file(input: 'cloche.apparmor.in', output: '@BASENAME@', configuration: places, install_dir: home)
configure_file(
  input: 'cloche.service.in',
  output: '@BASENAME@',
  configuration: places,
  install_dir: 'lib/systemd/system',
)
# The script runs the program that has just been built.
if not meson.is_cross_build()
  custom_target(
    output: 'cloche.1',
    command: [find_program('make-manual'), programs['cloche']],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )
endif

install_data('completions/cloche.bash', rename: 'cloche', install_dir: data / 'bash-completion/completions')
install_data('completions/_cloche', install_dir: data / 'zsh/vendor-completions')
install_data('completions/cloche.fish', install_dir: data / 'fish/vendor_completions.d')
install_data('compose.yaml', install_dir: data / 'cloche')
install_subdir('nomad', install_dir: data / 'cloche')
install_subdir('../examples', install_dir: data / 'cloche')
install_subdir('../docs', install_dir: data / 'doc/cloche', strip_directory: true)
