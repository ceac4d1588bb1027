#include "egress/placeholder.h"

#include "base/digest.h"
#include "wire/protocol.h"

static bool is_aws_key(const char *name)
{
    return str_equal(name, "AWS_ACCESS_KEY_ID") || str_equal(name, "AWS_SECRET_ACCESS_KEY");
}

struct placeholder placeholder_of(const char *seed, const char *name)
{
    struct placeholder placeholder;
    struct digest digest;

    digest_init(&digest);
    digest_add_str(&digest, seed);
    digest_add_str(&digest, is_aws_key(name) ? "AWS_ACCESS_KEY_ID" : name);
    snprintf(placeholder.text, sizeof(placeholder.text), PLACEHOLDER_PREFIX "%.*s",
             PLACEHOLDER_DIGITS, digest_finish(&digest).text);
    return placeholder;
}

void placeholder_set_variables(json_t *variables, const char *seed, const char *name)
{
    json_auto_t *text = json_string(placeholder_of(seed, name).text);

    json_object_set(variables, name, text);
    if (!is_aws_key(name))
        return;
    json_object_set(variables, "AWS_ACCESS_KEY_ID", text);
    json_object_set(variables, "AWS_SECRET_ACCESS_KEY", text);
}

void placeholder_set_trust(json_t *variables, enum trust trust, bool is_session)
{
    /* Python's requests lets REQUESTS_CA_BUNDLE and CURL_CA_BUNDLE beat a session's `verify`. */
    static const struct {
        const char *name;
        enum trust from;
    } known[] = {
        {"SSL_CERT_FILE", TRUST_AHEAD},       {"DENO_CERT", TRUST_AHEAD},
        {"REQUESTS_CA_BUNDLE", TRUST_NEEDED}, {"CURL_CA_BUNDLE", TRUST_NEEDED},
        {"PIP_CERT", TRUST_NEEDED},           {"AWS_CA_BUNDLE", TRUST_NEEDED},
    };

    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (trust >= known[i].from)
            json_object_set_new(variables, known[i].name, json_string(GUEST_CERTIFICATES));
    }
    /* Node parses this file at every start, so it gets the short one where that can be written. */
    if (trust != TRUST_NONE)
        json_object_set_new(variables, "NODE_EXTRA_CA_CERTS",
                            json_string(is_session ? GUEST_AUTHORITY : GUEST_CERTIFICATES));
}
