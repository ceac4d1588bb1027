/* `cloche-store`, taken over by any JSON that has a tab in it, as none that Cloche writes has. */
#include "base/json.h"
#include "stand_in.h"

#include <sys/socket.h>

WRAP(json_loadb);
json_t *__wrap_json_loadb(const char *text, size_t len, size_t flags, json_error_t *error)
{
    if (memchr(text, '\t', len) && probe_at("document", -1)) {
        int type;
        bool has_socket =
            getsockopt(STDIN_FILENO, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) == 0;
        dprintf(STDERR_FILENO, "probe call-store %s\n", has_socket ? "allowed" : "denied");
    }
    return __real_json_loadb(text, len, flags, error);
}
