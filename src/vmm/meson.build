# All of the monitor that tests and fuzzers link too.
vmm_parts = shared_sources + files(
  'acpi.c',
  'answer.c',
  'balloon.c',
  'boot.c',
  'bus.c',
  'channel.c',
  'cpuid.c',
  'disk.c',
  'memory.c',
  'memory_file.c',
  'probe.c',
  'runner.c',
  'snapshot.c',
  'state.c',
  'tsc.c',
  'vcpu_state.c',
  'virtio.c',
  'virtqueue.c',
  'vm.c',
  'working_set.c',
)
vmm_sources = [vmm_parts, files('main.c'), seccomp_filters]
qemu_shim_sources = shared_sources + files(
  'answer.c',
  'memory.c',
  'memory_file.c',
  'qemu_layers.c',
  'qemu_memory.c',
)
