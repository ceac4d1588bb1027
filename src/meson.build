src_include = include_directories('.')

# What the host and the guest agent both link. It needs nothing but the C library.
shared_sources = files(
  'base/buffer.c',
  'base/error.c',
  'base/io.c',
  'base/packet.c',
  'base/process.c',
  'base/users.c',
  'base/walk.c',
  'policy/holdback.c',
  'wire/layer.c',
  'wire/mux.c',
  'wire/protocol.c',
  'wire/tree.c',
)

http_sources = files('http/frames.c', 'http/head.c', 'http/link.c', 'http/reader.c')
upload_source = files('http/upload.c')
# Always linked whole, so that no program pays to load it.
http_parser = cc.find_library('http_parser', has_headers: 'http_parser.h', static: true)

agent_libraries = [http_parser]
foreach name : ['jansson', 'nettle', 'zlib']
  agent_libraries += dependency(name, static: true)
endforeach
steward_sources = http_sources + upload_source + files(
  'base/encoding.c',
  'base/json.c',
  'base/text.c',
  'base/users.c',
  'steward/call.c',
  'steward/command.c',
  'steward/contents.c',
  'steward/entries.c',
  'steward/launch.c',
  'steward/layer.c',
  'steward/proc.c',
  'steward/processes.c',
  'steward/steward.c',
  'steward/usage.c',
  'steward/watch.c',
)
guest_parsers = files('guest/dns.c', 'guest/ip.c')
agent_sources = shared_sources + steward_sources + guest_parsers + files(
  'agent/main.c',
  'agent/services.c',
  'guest/cgroups.c',
  'guest/confine.c',
  'guest/files.c',
  'guest/folders.c',
  'guest/jobs.c',
  'guest/landlock.c',
  'guest/net.c',
  'guest/spawn.c',
  'guest/system.c',
  'guest/trust.c',
  'guest/tun.c',
  'guest/warm.c',
  'guest/warm_up.c',
)
preinit_sources = shared_sources + files('guest/preinit.c')
qemu_shim_sources = files('tiers/qemu_shim.c')
worker_source = files('guest/worker.py')
init_sources = files('jail/init.c')

seccomp_filters = custom_target(
  output: 'seccomp_filters.c',
  command: [
    executable(
      'seccomp-compile',
      'jail/seccomp_compile.c',
      'jail/seccomp_container.c',
      'jail/seccomp_monitor.c',
      'jail/seccomp_proxy.c',
      dependencies: dependency('libseccomp', version: '>= 2.5.4'),
    ),
    '@OUTPUT@',
  ],
)

# All of the monitor that tests and fuzzers link too.
vmm_parts = files(
  'base/buffer.c',
  'base/error.c',
  'base/io.c',
  'base/packet.c',
  'vmm/acpi.c',
  'vmm/boot.c',
  'vmm/bus.c',
  'vmm/channel.c',
  'vmm/console.c',
  'vmm/cpuid.c',
  'vmm/disk.c',
  'vmm/memory.c',
  'vmm/memory_file.c',
  'vmm/probe.c',
  'vmm/runner.c',
  'vmm/snapshot.c',
  'vmm/state.c',
  'vmm/vcpu_state.c',
  'vmm/virtio.c',
  'vmm/virtqueue.c',
  'vmm/vm.c',
  'vmm/working_set.c',
)
vmm_sources = [vmm_parts, files('vmm/main.c'), seccomp_filters]

# Linked in, since loading them would be a tenth of a pooled run.
host_libraries = [dependency('jansson', version: '>= 2.14', static: true)]
foreach name : ['hogweed', 'nettle', 'gmp']
  host_libraries += cc.find_library(name, static: true)
endforeach
host_dep = declare_dependency(
  include_directories: src_include,
  dependencies: host_libraries,
  link_with: static_library(
    'host',
    shared_sources,
    seccomp_filters,
    'audit/approvals.c',
    'audit/budget.c',
    'audit/documents.c',
    'audit/gate.c',
    'audit/journal.c',
    'audit/mandate.c',
    'audit/marks.c',
    'audit/receipt.c',
    'audit/signing.c',
    'base/cache.c',
    'base/digest.c',
    'base/encoding.c',
    'base/json.c',
    'base/paths.c',
    'base/text.c',
    'base/units.c',
    'build/dockerfile.c',
    'build/job.c',
    'build/reference.c',
    'cluster/store_spawn.c',
    'egress/authority_file.c',
    'egress/link.c',
    'egress/secrets_spawn.c',
    'egress/taint.c',
    'egress/upstream.c',
    'jail/cgroup.c',
    'jail/cgroup_host.c',
    'jail/jail.c',
    'jail/mounts.c',
    'jail/rootless.c',
    'jail/userns.c',
    'policy/address.c',
    'policy/decide.c',
    'policy/file.c',
    'policy/labels.c',
    'policy/narrow.c',
    'policy/origin.c',
    'policy/policy.c',
    'policy/rule.c',
    'policy/target.c',
    'policy/tools.c',
    'sandbox/api_spawn.c',
    'sandbox/artifacts.c',
    'sandbox/calls.c',
    'sandbox/choice.c',
    'sandbox/control.c',
    'sandbox/denials.c',
    'sandbox/folders.c',
    'sandbox/held.c',
    'sandbox/inputs.c',
    'sandbox/keeper_spawn.c',
    'sandbox/limits.c',
    'sandbox/machine.c',
    'sandbox/network.c',
    'sandbox/network_plan.c',
    'sandbox/patch.c',
    'sandbox/pool.c',
    'sandbox/proxy_jail.c',
    'sandbox/rerun.c',
    'sandbox/sandbox.c',
    'sandbox/server.c',
    'sandbox/server_link.c',
    'sandbox/session.c',
    'sandbox/session_link.c',
    'sandbox/spec.c',
    'sandbox/start.c',
    'sandbox/task.c',
    'sandbox/trail.c',
    'sandbox/transfer.c',
    'template/checksum.c',
    'template/recipe.c',
    'template/scratch.c',
    'template/seal.c',
    'template/snapshot.c',
    'template/store.c',
    'tiers/container.c',
    'tiers/emulated.c',
    'tiers/guest_tools.c',
    'tiers/gvisor.c',
    'tiers/host_program.c',
    'tiers/kit.c',
    'tiers/kvm.c',
    'tiers/kvm_host.c',
    'tiers/qmp.c',
    'tiers/runsc.c',
    'tiers/tier.c',
    'tiers/vm_disk.c',
    'tiers/vm_guest.c',
    dependencies: host_libraries,
  ),
)

http_dep = declare_dependency(
  dependencies: [host_dep, http_parser],
  link_with: static_library('http', http_sources, 'sandbox/saved.c', 'sandbox/steward_link.c'),
)

# All of the proxy that tests and fuzzers link too.
proxy_libraries = [http_dep, dependency('openssl', version: '>= 3.0'), dependency('threads')]
proxy_dep = declare_dependency(
  dependencies: proxy_libraries,
  link_with: static_library(
    'proxy',
    'egress/asking.c',
    'egress/authority.c',
    'egress/carry.c',
    'egress/connection.c',
    'egress/credentials.c',
    'egress/dial.c',
    'egress/exchange.c',
    'egress/foreign.c',
    'egress/mask.c',
    'egress/peer.c',
    'egress/request.c',
    'egress/sigv4.c',
    'egress/sniff.c',
    'egress/tls.c',
    dependencies: proxy_libraries,
  ),
)

# What the API, the gateway and cloche-store share.
cluster_libraries = [proxy_dep, dependency('expat')]
cluster_dep = declare_dependency(
  dependencies: cluster_libraries,
  link_with: static_library(
    'cluster',
    'api/destination.c',
    'api/forward.c',
    'api/listener.c',
    'cluster/bundle.c',
    'cluster/catalog.c',
    'cluster/config.c',
    'cluster/endpoint.c',
    'cluster/luggage.c',
    'cluster/s3.c',
    'cluster/tls.c',
    dependencies: cluster_libraries,
  ),
)

api_libraries = [cluster_dep, dependency('sqlite3', version: '>= 3.38'), dependency('zlib')]
api_sources = upload_source + files(
  'api/admission.c',
  'api/approvers.c',
  'api/build_plan.c',
  'api/builds.c',
  'api/control.c',
  'api/db.c',
  'api/drain.c',
  'api/fields.c',
  'api/front.c',
  'api/inward.c',
  'api/keys.c',
  'api/lifecycle.c',
  'api/lists.c',
  'api/main.c',
  'api/node.c',
  'api/record.c',
  'api/recovery.c',
  'api/samples.c',
  'api/sandboxes.c',
  'api/saved.c',
  'api/settings.c',
  'api/shared_keys.c',
  'api/shelf.c',
  'api/snapshots.c',
  'api/tasks.c',
  'api/telemetry.c',
  'api/templates.c',
  'api/tracing.c',
  'api/transcript.c',
  'api/uploads.c',
  'api/views.c',
)
gateway_sources = files(
  'gateway/fleet.c',
  'gateway/locate.c',
  'gateway/main.c',
  'gateway/merge.c',
  'gateway/nomad.c',
  'gateway/question.c',
  'gateway/route.c',
  'gateway/visit.c',
)
builder_sources = files(
  'build/context.c',
  'build/main.c',
  'build/pull.c',
  'build/run_step.c',
  'build/stage.c',
  'build/steps.c',
)
unpack_sources = files(
  'unpack/fit.c',
  'unpack/main.c',
  'unpack/place.c',
  'unpack/streams.c',
  'unpack/tar.c',
)
store_sources = files('cluster/store_main.c')
proxy_sources = files('egress/proxy.c')
secrets_sources = files('egress/secrets.c', 'egress/source.c')
keeper_sources = files('sandbox/keeper.c')
cli_sources = files(
  'cli/api_client.c',
  'cli/approvals.c',
  'cli/args.c',
  'cli/cp.c',
  'cli/create.c',
  'cli/doctor.c',
  'cli/exec.c',
  'cli/gateway.c',
  'cli/keys.c',
  'cli/main.c',
  'cli/mcp.c',
  'cli/output.c',
  'cli/policy.c',
  'cli/policy_options.c',
  'cli/receipts.c',
  'cli/replay.c',
  'cli/report.c',
  'cli/run.c',
  'cli/run_options.c',
  'cli/sandboxes.c',
  'cli/serve.c',
  'cli/setting.c',
  'cli/status.c',
  'cli/tasks.c',
  'cli/template.c',
  'cli/template_build.c',
  'cli/timeline.c',
  'mcp/files.c',
  'mcp/reply.c',
  'mcp/running.c',
  'mcp/server.c',
  'mcp/tools.c',
  'mcp/use.c',
  'mcp/workbench.c',
)
