#include "build/step_secrets.h"

#include "base/io.h"
#include "base/text.h"
#include "client/http_peer.h"

#include <ctype.h>

#define CHUNK_BYTES MIB
#define WITHDRAW_MS 60000

static const char *name_at(const json_t *secrets, size_t index)
{
    return json_text_at(json_array_get(secrets, index), 0);
}

static bool has_name(const json_t *secrets, const char *name)
{
    for (size_t i = 0; i < json_array_size(secrets); i++) {
        if (str_equal(name_at(secrets, i), name))
            return true;
    }
    return false;
}

int step_secrets_find(const json_t *secrets, struct cursor keyring, const char *id,
                      struct placeholder *ret, struct error *err)
{
    char variable[NAME_MAX + 1];

    /* A secret is named as a variable is, and an id such as npm-token need not be. */
    snprintf(variable, sizeof(variable), "%s%s", isdigit((uint8_t)*id) ? "_" : "", id);
    for (char *at = variable; *at; at++)
        *at = isalnum((uint8_t)*at) ? (char)toupper((uint8_t)*at) : '_';
    const char *name = has_name(secrets, id) ? id : variable;
    if (!has_name(secrets, name))
        return err_set(err, -ENOKEY,
                       "the build has no secret '%.100s'; to give it one, put the value in $%.100s "
                       "and add --secret %.100s@HOST, with the host that it is for",
                       id, name, name);
    *ret = placeholder_of(keyring_take_head(&keyring).seed, name);
    return 0;
}

int step_secrets_withdraw_trust(const struct sandbox *sandbox, struct error *err)
{
    struct http_peer peer = http_peer_of_session(sandbox->home, sandbox->name);
    const struct http_request request = {"DELETE", "/cloche/trust", .service = SERVICE_ENVD};

    peer.patience_ms = WITHDRAW_MS;
    int r = http_peer_call(&peer, &request, NULL, NULL, err);
    return r < 0 ? err_wrap(err, r, "take the proxy's authority out of the step's files") : 0;
}

/* Returns whether it was there. */
static int erase(int fd, const char *text, struct error *err)
{
    AUTO_FREE char *chunk = malloc(CHUNK_BYTES);
    size_t size = strlen(text);
    bool was_found = false;

    if (!chunk)
        return err_set(err, -ENOMEM, "out of memory");
    for (uint64_t offset = 0;;) {
        ssize_t len = pread(fd, chunk, CHUNK_BYTES, (off_t)offset);
        if (len < 0)
            return err_sys(err, "read the step's files");
        if ((size_t)len < size)
            return was_found;
        for (char *at = chunk; (at = memmem(at, (size_t)(chunk + len - at), text, size));) {
            memset(at, '*', size);
            if (write_all_at(fd, at, size, offset + (uint64_t)(at - chunk)) < 0)
                return err_sys(err, "write the step's files");
            was_found = true;
        }
        offset += (size_t)len - (size - 1); /* one may lie across the chunk's end */
    }
}

int step_secrets_erase(int layer_fd, const json_t *secrets, struct cursor keyring,
                       struct error *err)
{
    const char *seed = keyring_take_head(&keyring).seed;

    for (size_t i = 0; i < json_array_size(secrets); i++) {
        const char *name = name_at(secrets, i);

        int r = erase(layer_fd, placeholder_of(seed, name).text, err);
        if (r < 0)
            return r;
        if (r > 0)
            say("this step left the placeholder of %s in a file, where it is now overwritten with "
                "asterisks; a later step must take its own from $%s",
                name, name);
    }
    return 0;
}
