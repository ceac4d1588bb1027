/* cloche-certify local DOMAIN, or cloche-certify files CERTIFICATE KEY [AUTHORITY]
 *
 * Writes a server's key and then its chain, as PEM, to the file that is its standard input, and
 * notes in the state folder what clients must trust. It reads nothing that the API wrote. Its
 * standard output is the reason for a failure.
 */
#include "base/io.h"
#include "base/paths.h"
#include "server/certified.h"
#include "server/https_options.h"

#include <openssl/pem.h>

#define TRUST_DRAFT HTTPS_TRUST_FILE ".new"

static void certified_done(struct certified *certified)
{
    EVP_PKEY_free(certified->key);
    sk_X509_pop_free(certified->chain, X509_free);
    sk_X509_pop_free(certified->anchors, X509_free);
}

/* `key` may be NULL. */
static bool write_pem(int fd, EVP_PKEY *key, STACK_OF(X509) * list)
{
    BIO *out = BIO_new_fd(fd, BIO_NOCLOSE);
    bool ok = out && (!key || PEM_write_bio_PrivateKey(out, key, NULL, NULL, 0, NULL, NULL));

    for (int i = 0; ok && i < sk_X509_num(list); i++)
        ok = PEM_write_bio_X509(out, sk_X509_value(list, i));
    BIO_free(out);
    return ok;
}

static int note_trust(int folder_fd, STACK_OF(X509) * anchors, struct error *err)
{
    AUTO_CLOSE int fd =
        openat(folder_fd, TRUST_DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);

    if (fd < 0 || !write_pem(fd, NULL, anchors) ||
        renameat(folder_fd, TRUST_DRAFT, folder_fd, HTTPS_TRUST_FILE) < 0)
        return err_sys(err, "write " HTTPS_FOLDER "/" HTTPS_TRUST_FILE " in the state folder");
    return 0;
}

static int certify(char **argv, struct error *err)
{
    AUTO(certified_done)
    struct certified certified = {NULL, sk_X509_new_null(), sk_X509_new_null()};
    AUTO_HOME struct home home = {.fd = -1};

    if (!certified.chain || !certified.anchors)
        return err_set(err, -ENOMEM, "out of memory");
    int r = home_open(&home, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int folder = home_open_dir(&home, HTTPS_FOLDER, err);
    if (folder < 0)
        return folder;
    if (str_equal(argv[1], "local"))
        r = certified_locally(&certified, folder, argv[2], err);
    else
        r = certified_from_files(&certified, argv[2], argv[3], argv[4], err);
    if (r < 0)
        return r;
    if (!write_pem(STDIN_FILENO, certified.key, certified.chain))
        return err_sys(err, "pass the certificate on");
    return note_trust(folder, certified.anchors, err);
}

int main(int argc, char **argv)
{
    struct error err;

    if (argc < 3 || argc > 5 || !str_equal(argv[1], argc == 3 ? "local" : "files")) {
        fprintf(stderr, "This program is started by 'cloche serve'.\n");
        return EXIT_FAILURE;
    }
    if (certify(argv, &err) == 0)
        return EXIT_SUCCESS;
    fputs(err.text, stdout);
    return EXIT_FAILURE;
}
