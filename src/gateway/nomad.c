#include "gateway/nomad.h"

#include "base/encoding.h"
#include "base/io.h"
#include "base/packet.h"
#include "base/text.h"
#include "gateway/fleet.h"
#include "net/http_client.h"
#include "net/network_only.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define ANSWER_S 5
#define ANSWER_MAX_BYTES (16 * MIB)
#define ASK_EVERY_MS 1000

enum {
    NEWS_LIST,    /* a string for each node's address */
    NEWS_FAILURE, /* a string: why the child cannot start */
};

static struct endpoint nomad;
static struct http_client client;
static struct http_head request = {.method = "GET"};

static int ask(json_t **ret_services, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    struct http_call call = {
        .total_s = ANSWER_S, .answer_max_bytes = ANSWER_MAX_BYTES, .answer = &text};

    int r = http_client_call(&client, &request, &call, err);
    if (r == -ETIME)
        return err_set(err, r, "it is silent");
    if (r == -ECONNABORTED)
        return err_set(err, r, "it has closed the connection");
    if (r < 0)
        return r;

    json_auto_t *answer = json_loadb((char *)text.data, text.len, 0, NULL);
    if (call.status != 200 || !answer)
        return err_set(err, -EREMOTEIO, "%s",
                       json_get_text(answer, "message", buffer_text(&text) ?: ""));
    *ret_services = json_incref(answer);
    return 0;
}

static int send_list(int gateway_fd, struct error *err)
{
    AUTO_BUFFER struct buffer list = {0};
    json_auto_t *services = NULL;

    int r = ask(&services, err);
    if (r < 0)
        return err_wrap(err, r, "ask Nomad for the nodes");

    for (size_t i = 0; i < MIN(json_array_size(services), FLEET_MAX); i++) {
        const json_t *service = json_array_get(services, i);
        const char *host = json_get_text(service, "Address", "");
        struct node_address address;
        snprintf(address.text, sizeof(address.text), strchr(host, ':') ? "[%s]:%lld" : "%s:%lld",
                 host, json_get_int(service, "Port"));
        buffer_put_str(&list, address.text);
    }
    if (packet_send(gateway_fd, NEWS_LIST, &list, NULL, 0) < 0)
        return err_sys(err, "pass on the list of nodes");
    return 0;
}

/* Returns when the gateway has gone. */
static void keep_following(int gateway_fd)
{
    bool was_failing = false;
    struct error err;

    while (TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = gateway_fd}, 1, ASK_EVERY_MS)) == 0) {
        bool fails = send_list(gateway_fd, &err) < 0;
        if (fails && !was_failing)
            say("%s", err.text);
        was_failing = fails;
    }
}

static int make_request(const char *service, struct error *err)
{
    const char *namespace = getenv("NOMAD_NAMESPACE") ?: "default";
    const char *token = getenv("NOMAD_TOKEN") ?: "";
    AUTO_FREE char *first_line = strndup(token, strcspn(token, "\r\n"));
    struct buffer target = {0};

    buffer_printf(&target, "/v1/service/");
    percent_put(&target, service, strlen(service), "");
    buffer_printf(&target, "?stale&namespace=");
    percent_put(&target, namespace, strlen(namespace), "");
    request.text = buffer_text(&target);
    if (!request.text || !first_line)
        return err_set(err, -ENOMEM, "out of memory");
    if (*first_line && !http_add(&request, "X-Nomad-Token", first_line))
        return err_set(err, -EINVAL, "NOMAD_TOKEN has a character that no header can hold");
    return 0;
}

/* The socket is named by way of its folder, which stays open. Its whole path may be longer than a
 * socket's can be, or closed to our new id; and Nomad makes it anew when it restarts. */
static int confine_to_socket(struct error *err)
{
    const struct privilege_spec spec = {
        .user = PRIVILEGE_GATEWAY, .forgets_environment = true, .seccomp = &seccomp_unix_client};
    char folder[PATH_MAX];

    path_format(folder, "%s", nomad.path);
    char *name = strrchr(folder, '/');
    *name++ = '\0';
    int fd = open(*folder ? folder : "/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || path_format(nomad.path, "/proc/self/fd/%d/%s", fd, name) < 0)
        return err_sys(err, "ask Nomad for the nodes: connect to %s", nomad.authority);
    return privilege_drop(&spec, err);
}

static int confine(struct error *err)
{
    const struct tls_files trusted = {.authority = getenv("NOMAD_CACERT")};

    if (nomad.is_unix)
        return confine_to_socket(err);
    if (nomad.is_secure) {
        int r = tls_context(&trusted, false, &nomad.tls, err);
        if (r < 0)
            return r;
    }
    return network_only_enter(PRIVILEGE_GATEWAY, err);
}

static int follow(int gateway_fd, const char *url, const char *service, struct error *err)
{
    int r = make_request(service, err);
    if (r < 0)
        return r;
    r = endpoint_parse(url, &nomad, err);
    if (r < 0)
        return r;
    r = http_client_init(&client, &nomad, err);
    if (r < 0)
        return r;
    r = confine(err);
    if (r < 0)
        return r;

    r = send_list(gateway_fd, err);
    if (r < 0)
        return r;
    keep_following(gateway_fd);
    return 0;
}

int nomad_start(const char *url, const char *service, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return err_sys(err, "create a socket");
    pid_t pid = fork();
    if (pid < 0)
        return err_sys(err, "fork");
    if (pid == 0) {
        struct buffer reason = {0};
        close_fd(&ends[0]);
        prctl(PR_SET_NAME, "cloche-nomad");
        if (follow(ends[1], url, service, err) == 0)
            _exit(EXIT_SUCCESS);
        buffer_put_str(&reason, err->text);
        packet_send(ends[1], NEWS_FAILURE, &reason, NULL, 0);
        _exit(EXIT_FAILURE);
    }
    return take_fd(&ends[0]);
}

int nomad_take_list(int fd, struct error *err)
{
    json_auto_t *addresses = json_array();
    AUTO_PACKET struct packet news = {0};

    if (packet_receive(fd, &news) < 0)
        return err_sys(err, "hear from cloche-nomad, which finds the nodes");
    if (news.type != NEWS_LIST)
        return err_set(err, -EIO, "%s", cursor_str(&news.body));
    while (!news.body.failed && cursor_left(&news.body) > 0)
        json_array_append_new(addresses, json_string(cursor_str(&news.body)));
    fleet_follow(addresses);
    return 0;
}
