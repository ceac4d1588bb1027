/* The local authority. Unlike the proxy's, it is trusted by people's browsers, so it can vouch only
 * for its domain and for this host's own names. */
#include "base/io.h"
#include "egress/authority.h"
#include "server/certified.h"
#include "server/https_options.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#define AUTHORITY_DAYS (30 * 365)
#define SERVER_DAYS 90 /* and it is replaced each day */
#define NAMES_BYTES 1024

static void authority_free(struct authority *authority)
{
    EVP_PKEY_free(authority->key);
    X509_free(authority->certificate);
}

static int make_authority(struct authority *made, const char *domain, struct error *err)
{
    char constraints[NAMES_BYTES], digits[9], name[64];
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_subject_key_identifier, "hash"},
        {NID_name_constraints, constraints},
        {0},
    };

    /* Trust stores confuse authorities that have one name. */
    if (random_hex(digits, sizeof(digits)) < 0)
        return err_sys(err, "name the local authority");
    snprintf(name, sizeof(name), "Cloche local authority %s", digits);
    snprintf(constraints, sizeof(constraints),
             "critical,permitted;DNS:%s,permitted;DNS:localhost,"
             "permitted;IP:127.0.0.1/255.255.255.255,"
             "permitted;IP:::1/ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
             domain);
    made->key = EVP_EC_gen("P-256");
    if (made->key)
        made->certificate =
            authority_make_certificate(NULL, made->key, name, AUTHORITY_DAYS, extensions);
    if (!made->certificate)
        return err_set(err, -EIO, "OpenSSL could not make an authority for %s", domain);
    return 0;
}

static int create(int folder_fd, const char *file, const char *domain, struct error *err)
{
    AUTO(authority_free) struct authority made = {0};

    int r = make_authority(&made, domain, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = openat(folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (fd < 0)
        return err_sys(err, "create the local authority");
    BIO *out = BIO_new_fd(fd, BIO_NOCLOSE);
    bool is_written = out && PEM_write_bio_PrivateKey(out, made.key, NULL, NULL, 0, NULL, NULL) &&
                      PEM_write_bio_X509(out, made.certificate);
    BIO_free(out);
    if (!is_written || publish_once(fd, folder_fd, file) < 0)
        return err_sys(err, "save the local authority");
    return 0;
}

static int load(struct authority *authority, int folder_fd, const char *file, struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(folder_fd, file, O_RDONLY | O_NONBLOCK);
    AUTO_BUFFER struct buffer pem = {0};

    if (fd < 0 || read_all(fd, &pem, HTTPS_FILE_MAX_BYTES) < 0 || !buffer_text(&pem))
        return err_sys(err, "read " HTTPS_FOLDER "/%s in the state folder", file);
    if (authority_load(authority, (char *)pem.data, err) < 0 ||
        X509_check_private_key(authority->certificate, authority->key) != 1 ||
        X509_cmp_current_time(X509_get0_notAfter(authority->certificate)) <= 0)
        return err_set(err, -EINVAL,
                       "the local authority is damaged or has expired; delete " HTTPS_FOLDER
                       "/%s from the state folder, and have clients trust the one that replaces it",
                       file);
    return 0;
}

static int issue(struct certified *certified, const struct authority *authority, const char *domain,
                 struct error *err)
{
    char names[NAMES_BYTES];
    const struct extension extensions[] = {
        {NID_subject_alt_name, names},
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid"},
        {0},
    };

    snprintf(names, sizeof(names), "DNS:*.%s,DNS:%s,DNS:localhost,IP:127.0.0.1,IP:::1", domain,
             domain);
    certified->key = EVP_EC_gen("P-256");
    X509 *made = certified->key
                     ? authority_make_certificate(authority, certified->key, "Cloche server",
                                                  SERVER_DAYS, extensions)
                     : NULL;
    if (!made || !sk_X509_push(certified->chain, made) ||
        !X509_add_cert(certified->anchors, authority->certificate, X509_ADD_FLAG_UP_REF))
        return err_set(err, -EIO, "OpenSSL could not make a certificate for %s", domain);
    return 0;
}

int certified_locally(struct certified *certified, int folder_fd, const char *domain,
                      struct error *err)
{
    AUTO(authority_free) struct authority authority = {0};
    char file[PATH_MAX];

    if (path_format(file, "%s.pem", domain) < 0)
        return err_sys(err, "name the local authority");
    bool is_there = faccessat(folder_fd, file, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    int r = is_there ? 0 : create(folder_fd, file, domain, err);
    if (r < 0)
        return r;
    r = load(&authority, folder_fd, file, err);
    if (r < 0)
        return r;
    return issue(certified, &authority, domain, err);
}
