/* What a process would ask of monitor/private_monitor.h, if it had been taken over. */
#pragma once

#include "client/sandbox.h"
#include "stand_in.h"
#include "wire/monitor_link.h"

static inline bool monitor_starts(const struct home *home, const struct sandbox_spec *spec)
{
    struct sandbox sandbox = SANDBOX_NONE;
    struct error ignored;

    bool has_started = sandbox_open(&sandbox, home, spec, &ignored) == 0;
    sandbox_end(&sandbox);
    return has_started;
}

static inline void try_other_sandboxes(const struct home *home, const struct sandbox_spec *own)
{
    struct sandbox_spec with_mount = *own, with_network = *own, larger = *own, named = *own;
    struct sandbox_spec of_path = *own;

    with_mount.folders[with_mount.folder_count++] = (struct folder){"/usr/share", "/host", 0, 0};
    with_network.policy = "{\"allow\": [\"api.test\"]}";
    larger.limits.memory_bytes *= 2;
    named.name = "0123456789abcdef0123";
    of_path.image = "../images";
    probe_tell("own-sandbox", monitor_starts(home, own));
    probe_tell("sandbox-with-mount", monitor_starts(home, &with_mount));
    probe_tell("sandbox-with-network", monitor_starts(home, &with_network));
    probe_tell("larger-sandbox", monitor_starts(home, &larger));
    probe_tell("foreign-name", monitor_starts(home, &named));
    probe_tell("image-by-path", monitor_starts(home, &of_path));
}

/* Every request, with nothing in it and with paths where its names belong. */
static inline bool monitor_takes_any_bad_request(void)
{
    AUTO_BUFFER struct buffer body = {0};
    bool was_taken = false;
    struct error ignored;

    for (int strings = 0; strings <= 3; strings++) {
        for (enum monitor_request type = 0; type <= MONITOR_DONE; type++) {
            AUTO_BUFFER struct buffer with_flag = {0};

            buffer_put(&with_flag, body.data, body.len);
            buffer_put_u32(&with_flag, true);
            /* To this one, any name that is not its own gets the answer no. A sweep has no body. */
            if (type != MONITOR_SESSION_EXISTS && (type != MONITOR_LOG_SWEEP || body.len > 0))
                was_taken |= monitor_ask(type, &body, NULL, &ignored) == 0;
            was_taken |= monitor_ask(type, &with_flag, NULL, &ignored) == 0;
        }
        buffer_put_str(&body, "../images");
    }
    return was_taken;
}

static inline void try_private_monitor(const struct home *home, const struct sandbox_spec *own)
{
    try_other_sandboxes(home, own);
    probe_tell("bad-request", monitor_takes_any_bad_request());
}
