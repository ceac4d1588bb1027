#include "api/guest_usage.h"

#include "base/clock.h"
#include "client/http_peer.h"
#include "state/storage.h"

#define ANSWER_MS 3000
#define ANSWER_MAX_BYTES 256
#define CPUS_MAX 4096

int guest_usage_ask(const char *session, struct usage_reading *ret_reading, struct error *err)
{
    const struct http_request request = {"GET", .target = "/cloche/usage"};
    struct http_peer peer = http_peer_of_session(&this_host.home, session);
    json_auto_t *usage = NULL;
    AUTO_HTTP_LINK(link);

    peer.user = "root";
    peer.deadline_ms = clock_ms() + ANSWER_MS;
    int r = http_peer_ask(&peer, &request, NULL, &link, err);
    if (r < 0)
        return r;
    if (http_peer_read_json(&peer, &link, ANSWER_MAX_BYTES, &usage, err) < 0 || !usage)
        return err_set(err, -EIO, "the sandbox's report is malformed");
    double cpus = json_number_value(json_object_get(usage, "cpus"));
    *ret_reading = (struct usage_reading){
        .cpu_milli = (uint64_t)(1000 * MIN(MAX(cpus, 0), CPUS_MAX)),
        .memory_bytes = (uint64_t)MAX(json_get_int(usage, "memory"), 0),
        .disk_bytes = (uint64_t)MAX(json_get_int(usage, "files"), 0),
    };
    return 0;
}
