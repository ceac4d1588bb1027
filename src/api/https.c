#include "api/https.h"

#include "api/api.h"
#include "api/certificate.h"
#include "base/text.h"

#define HTTPS_PORT 443

static bool is_local_name(const char *name)
{
    const char *dot = strrchr(name, '.');

    return str_equal(dot ? dot + 1 : name, "localhost");
}

/* Those that need no DNS come first. The certificate may be for none of them. */
static struct target choose_address(const struct target *reached, bool is_loopback,
                                    const struct target *domain)
{
    struct target chosen = *domain;

    if (certificate_covers(reached->host.name))
        chosen = *reached;
    else if (is_loopback && certificate_covers("localhost"))
        chosen = (struct target){{.name = "localhost"}, reached->port};
    else if (!certificate_covers(domain->host.name))
        snprintf(chosen.host.name, sizeof(chosen.host.name), API_LABEL "%.240s", domain->host.name);
    return chosen;
}

int https_settle_names(const struct target *reached, struct error *err)
{
    static struct target_text with_port;
    static struct target chosen;
    static char preview[HOST_NAME_BYTES + 16];
    const char *address = reached->host.name;
    bool is_loopback = str_equal(address, "127.0.0.1") || str_equal(address, "::1");
    AUTO_BUFFER struct buffer names = {0};
    struct target domain;

    if (!target_parse(api.domain, strlen(api.domain), &domain))
        return err_set(err, -EINVAL, "--domain is not a name");
    if (!domain.port && reached->port != HTTPS_PORT) {
        domain.port = reached->port;
        with_port = target_format(&domain);
        api.domain = with_port.text;
    }
    domain.port = domain.port ?: HTTPS_PORT;

    const char *name = domain.host.name;
    if (!is_loopback && is_local_name(name) && !certificate_covers(address))
        return err_set(err, -EINVAL, "%s does not lead to %s; give that address a name by --domain",
                       name, address);
    certificate_put_names(&names);
    chosen = choose_address(reached, is_loopback, &domain);
    snprintf(api.address, sizeof(api.address), "%s", target_format(&chosen).text);
    if (!certificate_covers(chosen.host.name))
        return err_set(err, -EINVAL,
                       "the certificate is for %.600s, and not for %s or %s; give --domain NAME, "
                       "and a certificate for *.NAME",
                       buffer_text(&names) ?: "", name, address);
    snprintf(preview, sizeof(preview), "PORT-ID.%s", name);
    bool has_previews = certificate_covers(preview);
    certificate_keep_covering(chosen.host.name, has_previews ? preview : NULL);
    if (!has_previews)
        say("clients will refuse sandboxes' ports at %s, since the certificate is for "
            "%.600s. Give --domain NAME, where NAME has a dot, and a certificate for *.NAME",
            preview, buffer_text(&names) ?: "");
    return 0;
}
