/* A connection's first bytes: the input itself, and a real hello that the input has damaged.
 * OpenSSL must never find another server name than we do. */
#include "egress/sniff.h"
#include "fuzz.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

static SSL *open_in_memory(void)
{
    static SSL_CTX *context;

    context = context ?: SSL_CTX_new(TLS_method());
    SSL *ssl = SSL_new(context);
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    return ssl;
}

static size_t make_hello(uint8_t *hello, int room)
{
    SSL *client = open_in_memory();

    SSL_set_tlsext_host_name(client, "api.test");
    SSL_connect(client);
    int len = BIO_read(SSL_get_wbio(client), hello, room);
    SSL_free(client);
    fuzz_require(len > 0);
    return (size_t)len;
}

static void compare(const uint8_t *data, size_t len)
{
    struct host ours, theirs;

    if (sniff(data, len, &ours) != SNIFFED_TLS || !*ours.name)
        return;
    SSL *server = open_in_memory();
    BIO_write(SSL_get_rbio(server), data, (int)len);
    SSL_accept(server);
    const char *name = SSL_get_servername(server, TLSEXT_NAMETYPE_host_name);
    fuzz_require(!name ||
                 (host_parse(name, strlen(name), &theirs) && str_equal(theirs.name, ours.name)));
    SSL_free(server);
    ERR_clear_error();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint8_t hello[4096];
    static size_t len;
    struct cursor input = cursor_over(data, size);
    uint8_t damaged[sizeof(hello)];
    struct host name;

    len = len ?: make_hello(hello, sizeof(hello));
    fuzz_require(sniff(hello, len, &name) == SNIFFED_TLS && str_equal(name.name, "api.test"));
    fuzz_require(sniff(hello, size % len, &name) == SNIFFED_TOO_LITTLE);

    compare(data, size);
    memcpy(damaged, hello, len);
    while (fuzz_has_more(&input))
        fuzz_patch(&input, damaged, len);
    compare(damaged, len);
    return 0;
}
