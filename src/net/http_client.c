#include "net/http_client.h"

#include <curl/curl.h>

/* libcurl has one limit for connecting and for the handshake. */
#define CONNECT_S (ENDPOINT_CONNECT_S + TLS_HANDSHAKE_MS / 1000L)

int http_client_init(struct http_client *client, const struct endpoint *server, struct error *err)
{
    *client = (struct http_client){.server = server, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (curl_global_sslset(CURLSSLBACKEND_OPENSSL, NULL, NULL) == CURLSSLSET_UNKNOWN_BACKEND)
        return err_set(err, -ENOTSUP, "this libcurl lacks OpenSSL; install one that has it");

    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK)
        return err_set(err, -EIO, "set up libcurl: %s", curl_easy_strerror(code));
    return 0;
}

static CURL *take_handle(struct http_client *client)
{
    pthread_mutex_lock(&client->lock);
    CURL *handle = client->idle_count > 0 ? client->idle[--client->idle_count] : NULL;
    pthread_mutex_unlock(&client->lock);
    return handle ? handle : curl_easy_init();
}

static void give_back(struct http_client *client, CURL *handle)
{
    curl_easy_reset(handle); /* which keeps its connection */
    pthread_mutex_lock(&client->lock);
    bool fits = client->idle_count < HTTP_CLIENT_MAX_IDLE;
    if (fits)
        client->idle[client->idle_count++] = handle;
    pthread_mutex_unlock(&client->lock);
    if (!fits)
        curl_easy_cleanup(handle);
}

static int on_socket(void *unused, curl_socket_t fd, curlsocktype purpose)
{
    (void)unused, (void)purpose;
    endpoint_keep_alive(fd);
    return CURL_SOCKOPT_OK;
}

/* The authorities were read once, before this process lost the right to read them. */
static CURLcode on_tls_context(CURL *handle, void *context, void *trusting)
{
    (void)handle;
    SSL_CTX_set1_cert_store(context, SSL_CTX_get_cert_store(trusting));
    return CURLE_OK;
}

static int on_sending(void *context, char *far, char *near, int far_port, int near_port)
{
    struct http_call *call = context;

    (void)far, (void)near, (void)far_port, (void)near_port;
    call->times_sent++;
    return CURL_PREREQFUNC_OK;
}

static size_t on_data(char *data, size_t one, size_t len, void *context)
{
    struct http_call *call = context;

    (void)one;
    if (len > call->answer_max_bytes - call->answer->len)
        return 0;
    buffer_put(call->answer, data, len);
    return call->answer->failed ? 0 : len;
}

static bool set_server(CURL *handle, const struct endpoint *server)
{
    const struct {
        CURLoption option;
        long value;
    } numbers[] = {
        {CURLOPT_NOSIGNAL, 1},
        {CURLOPT_PATH_AS_IS, 1}, /* it may have been signed */
        {CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1},
        {CURLOPT_SSLVERSION, CURL_SSLVERSION_TLSv1_2},
        {CURLOPT_SSL_OPTIONS, CURLSSLOPT_NO_PARTIALCHAIN},
        {CURLOPT_CONNECTTIMEOUT, server->is_secure ? CONNECT_S : ENDPOINT_CONNECT_S},
        {CURLOPT_BUFFERSIZE, 256 * KIB},
    };
    const struct {
        CURLoption option;
        const void *value;
    } pointers[] = {
        {CURLOPT_PROXY, ""}, /* whatever the environment says */
        {CURLOPT_UNIX_SOCKET_PATH, server->is_unix ? server->path : NULL},
        {CURLOPT_SOCKOPTFUNCTION, on_socket},
        {CURLOPT_CAINFO, NULL},
        {CURLOPT_CAPATH, NULL},
        {CURLOPT_SSL_CTX_FUNCTION, on_tls_context},
        {CURLOPT_SSL_CTX_DATA, server->tls},
    };
    bool set = true;

    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        set &= curl_easy_setopt(handle, numbers[i].option, numbers[i].value) == CURLE_OK;
    for (size_t i = 0; i < ARRAY_LEN(pointers); i++)
        set &= curl_easy_setopt(handle, pointers[i].option, pointers[i].value) == CURLE_OK;
    return set;
}

/* Of these options, only those that copy a string can fail. */
static bool set_call(CURL *handle, struct http_call *call, const char *method, const char *url,
                     struct curl_slist *headers)
{
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT, (long)call->total_s);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, (long)call->silence_s);
    curl_easy_setopt(handle, CURLOPT_PREREQFUNCTION, on_sending);
    curl_easy_setopt(handle, CURLOPT_PREREQDATA, call);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, call);
    if (call->body) {
        curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->body->len);
        curl_easy_setopt(handle, CURLOPT_POSTFIELDS, (const char *)call->body->data ?: "");
    }
    return curl_easy_setopt(handle, CURLOPT_URL, url) == CURLE_OK &&
           curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, method) == CURLE_OK;
}

static void free_headers(struct curl_slist **headers)
{
    curl_slist_free_all(*headers);
}

static bool add_line(struct curl_slist **headers, const char *line)
{
    struct curl_slist *longer = line ? curl_slist_append(*headers, line) : NULL;

    if (longer)
        *headers = longer;
    return longer != NULL;
}

static bool list_headers(const struct http_head *request, struct curl_slist **headers)
{
    /* A name without a value keeps libcurl from adding that header. */
    static const char *const unwanted[] = {"Accept:", "Content-Type:", "Expect:"};
    bool listed = true;

    for (size_t i = 0; i < ARRAY_LEN(unwanted); i++)
        listed &= add_line(headers, unwanted[i]);
    EACH_HEADER (header, request) {
        AUTO_BUFFER struct buffer line = {0};
        buffer_printf(&line, "%s: %s", header->name, header->value);
        listed &= add_line(headers, buffer_text(&line));
    }
    return listed;
}

static int explain_no_connection(CURL *handle, const struct endpoint *server, CURLcode code,
                                 const char *detail, struct error *err)
{
    const char *host = server->target.host.name;
    long number = 0, verdict = X509_V_OK;

    curl_easy_getinfo(handle, CURLINFO_OS_ERRNO, &number);
    curl_easy_getinfo(handle, CURLINFO_SSL_VERIFYRESULT, &verdict);
    if (code == CURLE_COULDNT_RESOLVE_HOST)
        return err_set(err, -EHOSTUNREACH, "look up %s: %s", host, detail);
    if (code == CURLE_PEER_FAILED_VERIFICATION && verdict > X509_V_ERR_UNSPECIFIED)
        return err_set(err, -EPROTO, "TLS with %s: %s", host,
                       X509_verify_cert_error_string(verdict));
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CONNECT_ERROR)
        return err_set(err, -EPROTO, "TLS with %s: %s", host, detail);

    if (code == CURLE_OPERATION_TIMEDOUT)
        detail = strerror(ETIMEDOUT);
    if (code == CURLE_COULDNT_CONNECT && number != 0)
        detail = strerror((int)number);
    return err_set(err, -EHOSTUNREACH, "connect to %s: %s", server->authority, detail);
}

static int perform(CURL *handle, const struct endpoint *server, struct http_call *call,
                   struct error *err)
{
    const unsigned sent_before = call->times_sent;
    char detail[CURL_ERROR_SIZE] = "";
    struct curl_header *etag;
    curl_off_t retry_after_s = 0;
    long status = 0;

    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, detail);
    CURLcode code = curl_easy_perform(handle);
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, NULL);
    if (code != CURLE_OK && call->times_sent == sent_before)
        return explain_no_connection(handle, server, code,
                                     *detail ? detail : curl_easy_strerror(code), err);
    if (code == CURLE_WRITE_ERROR)
        return err_set(err, -EFBIG, "its answer is too large");
    if (code != CURLE_OK)
        return err_set(err, code == CURLE_OPERATION_TIMEDOUT ? -ETIME : -ECONNABORTED,
                       "its answer did not come");

    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    call->status = (unsigned)status;
    curl_easy_getinfo(handle, CURLINFO_RETRY_AFTER, &retry_after_s);
    call->retry_after_s = (unsigned)MIN(MAX(retry_after_s, 0), INT_MAX);
    bool has_etag = curl_easy_header(handle, "ETag", 0, CURLH_HEADER, -1, &etag) == CURLHE_OK;
    snprintf(call->etag, sizeof(call->etag), "%s", has_etag ? etag->value : "");
    return 0;
}

int http_client_call(struct http_client *client, const struct http_head *request,
                     struct http_call *call, struct error *err)
{
    const struct endpoint *server = client->server;
    AUTO(free_headers) struct curl_slist *headers = NULL;
    AUTO_BUFFER struct buffer url = {0};
    int r;

    call->answer->len = 0;
    buffer_printf(&url, "%s://%s%s", server->is_secure ? "https" : "http",
                  server->is_unix ? "localhost" : server->authority, request->text);
    if (!buffer_text(&url) || !list_headers(request, &headers))
        return err_set(err, -ENOMEM, "out of memory");

    CURL *handle = take_handle(client);
    if (!handle)
        return err_set(err, -ENOMEM, "out of memory");
    if (set_server(handle, server) &&
        set_call(handle, call, request->method, (char *)url.data, headers))
        r = perform(handle, server, call, err);
    else
        r = err_set(err, -ENOTSUP, "libcurl refuses an option; Cloche needs 7.84 or later");
    give_back(client, handle);
    return r;
}
