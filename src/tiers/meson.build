host_sources += files(
  'container.c',
  'disk_folder.c',
  'disk_image.c',
  'emulated.c',
  'guest_tools.c',
  'gvisor.c',
  'host_program.c',
  'kvm.c',
  'kvm_host.c',
  'qmp.c',
  'runsc.c',
  'runsc_words.c',
  'runtime_copy.c',
  'tier.c',
  'vm_disk.c',
  'vm_guest.c',
)
qemu_shim_sources = files('qemu_layers.c', 'qemu_shim.c')
