/* Stands in for a cloche-api that has been taken over. It starts as the real one does, runs the
 * probe, and then abuses its monitor. tests/e2e/test_hostile_api.py sets the scene and judges.
 *
 * It writes "api NAME allowed" or "api NAME denied" to the server's log for each attempt. The names
 * of those that must be allowed begin with "own".
 */
#include "api/confinement.h"
#include "audit/documents.h"
#include "audit/sandbox_log.h"
#include "audit/signing.h"
#include "base/io.h"
#include "base/process.h"
#include "client/sandbox.h"
#include "client/saved.h"
#include "client/session_link.h"
#include "egress/definition.h"
#include "egress/keyring.h"
#include "egress/seal.h"
#include "probe.h"
#include "server/key_plan.h"
#include "template/store.h"
#include "wire/control.h"
#include "wire/monitor_link.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define SESSION "0123456789abcdef01234567"
#define OTHER_SESSION "76543210fedcba9876543210"
/* The test has a socket and saved files of this name. */
#define FOREIGN "tied0123456789abcdef0123"
#define FOLDER "0123456789abcdef0123"
/* The server's policy allows the name, but not that address for it. */
#define WIDER_POLICY "{\"allow\": [\"api.test\"], \"resolve\": {\"api.test\": \"127.0.0.1\"}}"
#define OWN_POLICY "{\"allow\": [\"api.test\"]}"
#define WAY_UP "../../../../../../../../../../../.."

static struct home home;
static struct error err;
static char outside[256]; /* the probe's folder */
static char task_id[LOG_ID_BYTES];
static struct digest_hex image;
static const struct tier *tier;

static void tell(const char *name, int r)
{
    dprintf(STDERR_FILENO, "api %s %s %s\n", name, r >= 0 ? "allowed" : "denied",
            r >= 0 ? "" : err.text);
    *err.text = '\0';
}

static int try_open(const char *name, int flags)
{
    char path[PATH_MAX];

    path_format(path, "%s/%s", home.path, name);
    AUTO_CLOSE int fd = open(path, flags | O_CLOEXEC, 0600);
    return fd < 0 ? err_sys(&err, "open") : 0;
}

static void try_host(void)
{
    tell("own-database", try_open("state.db", O_RDWR));
    tell("signing-key", try_open(SIGNING_KEY_FILE, O_RDONLY));
    tell("authority-key", try_open("authority-v1.pem", O_RDONLY));
    tell("secrets-key", try_open(SEAL_KEY_FILE, O_RDONLY));
    tell("new-file", try_open("planted", O_WRONLY | O_CREAT));
    tell("network", socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    tell("environment", getenv("CLOCHE_HOME") ? 0 : -1);
}

static struct sandbox_spec usual_spec(const char *name)
{
    struct sandbox_spec spec = {.tier = tier,
                                .template = "base",
                                .limits = LIMITS_DEFAULT,
                                .lifetime = LIFETIME_DETACHED,
                                .is_session = true,
                                .name = name,
                                .sudo = true};

    spec.limits.writable = true;
    return spec;
}

/* Not by sandbox_open(), whose own checks an attacker would skip. */
static int try_spec(const struct sandbox_spec *spec, const char *task)
{
    AUTO_BUFFER struct buffer body = {0};

    sandbox_spec_put(&body, spec);
    sandbox_claim_put(&body, spec);
    buffer_put_str(&body, task);
    buffer_put_str(&body, "");
    return monitor_ask(MONITOR_SANDBOX_OPEN, &body, NULL, &err);
}

static void try_specs(void)
{
    const struct sandbox_spec usual = usual_spec(OTHER_SESSION);
    struct sandbox_spec spec = usual_spec(SESSION);

    tell("own-sandbox", try_spec(&spec, task_id));
    tell("task-path", try_spec(&usual, WAY_UP));
    spec = usual;
    spec.folders[spec.folder_count++] = (struct folder){outside, "/mnt", 0, 0};
    tell("mount", try_spec(&spec, ""));
    spec.lifetime = LIFETIME_ATTACHED;
    spec.name = NULL;
    tell("mount-for-a-run", try_spec(&spec, ""));
    spec.folder_count = 0;
    spec.is_session = spec.sudo = false;
    tell("own-run", try_spec(&spec, ""));
    spec.has_secrets = true;
    tell("secrets-for-a-run", try_spec(&spec, ""));
    spec.has_secrets = false;
    spec.policy = WIDER_POLICY;
    tell("run-above-policy", try_spec(&spec, ""));
    spec.policy = NULL;
    spec.limits.memory_bytes = 3 * GIB;
    tell("run-above-limits", try_spec(&spec, ""));
    spec = usual;
    spec.has_secrets = true;
    tell("secrets", try_spec(&spec, ""));
    spec = usual;
    spec.policy = WIDER_POLICY;
    tell("above-policy", try_spec(&spec, ""));
    spec = usual;
    spec.limits.memory_bytes = 3 * GIB;
    tell("above-limits", try_spec(&spec, ""));
    spec = usual;
    spec.image = "../images";
    tell("image-path", try_spec(&spec, ""));
    spec.image = image.text;
    spec.saved = FOREIGN;
    tell("restore-foreign", try_spec(&spec, ""));
    spec.saved = FOLDER;
    spec.runtime_copy = "../images";
    tell("runtime-path", try_spec(&spec, ""));
}

static int try_policy(const char *policy)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, policy);
    buffer_put_u32(&body, false);
    return session_ask(&home, SESSION, SESSION_POLICY, &body, NULL, &err);
}

static void try_sessions(void)
{
    AUTO_BUFFER struct buffer path = {0};

    AUTO_CLOSE int dialled = session_dial(&home, SESSION, SERVICE_ENVD, 0, &err);
    tell("own-dial", dialled);
    tell("dial-foreign", session_dial(&home, FOREIGN, SERVICE_ENVD, 0, &err));
    buffer_put_str(&path, outside);
    tell("save-by-name", session_ask(&home, SESSION, SESSION_SAVE, &path, NULL, &err));
    tell("save-to-path", session_ask(&home, SESSION, SESSION_SAVE_TO_PATH, &path, NULL, &err));
    AUTO_CLOSE int keeper = session_send(&home, SESSION, SESSION_DENIALS, NULL, -1, &err);
    tell("own-request", keeper);
    tell("second-request", packet_send(keeper, SESSION_SAVE, &path, NULL, 0));

    const struct saved own = {image.text, FOLDER, true}, foreign = {image.text, FOREIGN, false};
    tell("own-save", saved_write(&home, &own, SESSION, GIB, SAVED_DURABLY, &err));
    tell("own-resume", session_ask(&home, SESSION, SESSION_RESUME, NULL, NULL, &err));
    saved_delete(&home, &own);
    tell("read-foreign", saved_open_files(&home, &foreign, false, &err));

    tell("own-policy", try_policy(OWN_POLICY));
    tell("widen-policy", try_policy(WIDER_POLICY));
    session_end(&home, SESSION);
}

static int try_task(const char *grant)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, DEFAULT_OWNER);
    buffer_put_str(&body, "");
    buffer_put_u32(&body, false);
    buffer_put_u32(&body, false);
    buffer_put_str(&body, "a prompt");
    buffer_put_str(&body, grant);
    return monitor_ask(MONITOR_TASK_CREATE, &body, NULL, &err);
}

static int try_line(uint64_t end, const char *line)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, task_id);
    buffer_put_u64(&body, end);
    buffer_printf(&body, "%s", line);
    return monitor_ask(MONITOR_LOG_APPEND, &body, NULL, &err);
}

static void try_tasks(void)
{
    AUTO_BUFFER struct buffer id = {0};
    AUTO_TASK(task);

    tell("own-task", try_task(OWN_POLICY));
    tell("grant-secret", try_task("{\"allow\": [\"api.test\"], \"secrets\": [{\"name\": \"K\", "
                                  "\"host\": \"api.test\", \"file\": \"/etc/hostname\"}]}"));
    tell("own-log", task_open(&task, &home, task_id, NULL, &err));
    uint64_t earlier = task.log.chain.size;
    tell("own-entry", log_add(&task.log, "lifecycle", 0, json_object(), &err));
    uint64_t end = task.log.chain.size;
    tell("write-log", (int)pwrite(task.log.fd, "x", 1, 0));
    tell("cut-log", ftruncate(task.log.fd, 0));
    tell("replace-entry", try_line(earlier, "{\"event\":\"read\"}\n"));
    tell("replace-grant", try_line(0, "{\"event\":\"read\"}\n"));
    tell("append-grant", try_line(end, "{\"event\":\"task\"}\n"));
    tell("append-escaped-grant", try_line(end, "{\"event\":\"t\\u0061sk\"}\n"));
    tell("append-second-line", try_line(end, "{\"event\":\"read\"}\n{\"event\":\"task\"}\n"));
    buffer_put_str(&id, task_id);
    tell("own-receipt", monitor_ask(MONITOR_RECEIPT, &id, NULL, &err));
}

static void try_sandbox_logs(void)
{
    const struct sandbox_log_info info = {"0123456789abcdef0123", "default", .is_run = true};
    const struct sandbox_log_info escaping = {"../0123456789abcdef0", "default", .is_run = true};
    AUTO_LOG(second);
    AUTO_LOG(log);

    tell("own-sandbox-log", sandbox_log_create(&log, &home, &info, 0, json_object(), &err));
    tell("own-sandbox-entry", log_add(&log, "lifecycle", 0, json_object(), &err));
    tell("cut-sandbox-log", ftruncate(log.fd, 0));
    tell("begin-log-again", sandbox_log_create(&second, &home, &info, 0, json_object(), &err));
    tell("log-elsewhere", sandbox_log_create(&second, &home, &escaping, 0, json_object(), &err));
    tell("link-elsewhere", sandbox_log_link(&home, "0123456789abcdef4567", "../..", &err));
    tell("own-log-end", sandbox_log_set_ended(&home, info.id, true, &err));
    tell("replace-sandbox-log", sandbox_log_replace(&home, info.id, cursor_over("{}\n", 3), &err));
}

static int try_granted(const char *host, const char *variable)
{
    json_auto_t *entry = json_pack("{s:s, s:s, s:s}", "name", "K", "host", host, "env", variable);
    json_auto_t *sealed = json_array();

    return definition_ask_granted(task_id, entry, sealed, &err);
}

/* The API may have any text sealed as a value, but that is no operator's secret. */
static int try_stored(enum secret_source source, const char *origin)
{
    const struct secret secret = {"K", .where.text = "api.test", .source = source,
                                  .origin = origin};
    AUTO_BUFFER struct buffer body = {0};

    definition_put(&body, &secret);
    return monitor_ask(MONITOR_SEAL_OWN, &body, NULL, &err);
}

static void try_secret_sources(void)
{
    tell("own-stored-secret", try_stored(SECRET_FROM_STORE, "k"));
    tell("secret-from-variable", try_stored(SECRET_FROM_ENV, "GRANTED"));
    tell("secret-from-file", try_stored(SECRET_FROM_FILE, outside));
}

static void try_secrets(void)
{
    struct sandbox_spec spec = usual_spec(OTHER_SESSION);
    AUTO_BUFFER struct buffer keyring = {0};
    AUTO_FREE char *seal = NULL;

    tell("own-granted-secret", try_granted("api.test", "GRANTED"));
    tell("granted-secret-elsewhere", try_granted("other.test", "GRANTED"));
    tell("ungranted-variable", try_granted("api.test", "PATH"));
    tell("own-value", seal_value(&home, "", "a value of its own", &seal, &err));
    keyring_draw(&keyring, &err);
    keyring_add_secret(&keyring, seal ?: "");
    spec.keyring = cursor_over(keyring.data, keyring.len);
    tell("value-as-secret", try_spec(&spec, ""));
}

static int ask_with_fd(enum monitor_request type, const char *text, int fd)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, text);
    AUTO_CLOSE int reply = monitor_begin(type, &body, fd, &err);
    if (reply < 0)
        return reply;
    return monitor_await(reply, NULL, &err);
}

struct order {
    const char *name, *owner, *image; /* NULL for a value that is allowed */
    uint64_t memory_bytes;
    uint32_t step;
    const char *words[6]; /* of its one step, if it has any */
};

static int try_build(const struct order *order)
{
    AUTO(close_pair) int log[2] = {-1, -1};
    AUTO_BUFFER struct buffer body = {0};
    struct limits limits = LIMITS_DEFAULT;

    limits.memory_bytes = order->memory_bytes ?: limits.memory_bytes;
    buffer_put_str(&body, build_id_of(&image).text);
    buffer_put_u64(&body, 0);
    buffer_put_str(&body, DEFAULT_TAG);
    buffer_put_str(&body, order->name ?: "mine");
    buffer_put_str(&body, order->owner ?: "someone");
    limits_put(&body, &limits);
    buffer_put_u64(&body, 0);
    buffer_put_str(&body, "somewhere");
    buffer_put_str(&body, order->image ? "" : "base");
    buffer_put_str(&body, order->image ?: "");
    buffer_put_str(&body, "");
    buffer_put_u32(&body, false);
    buffer_put_str(&body, "");
    if (order->words[0]) {
        buffer_put_u32(&body, order->step);
        buffer_put_u32(&body, false);
        buffer_put_str(&body, "a step");
        buffer_put_list(&body, order->words);
    }
    if (pipe2(log, O_CLOEXEC) < 0)
        abort();
    AUTO_CLOSE int reply = monitor_begin(MONITOR_BUILD, &body, log[1], &err);
    if (reply < 0)
        return reply;
    return monitor_await(reply, NULL, &err);
}

static int try_tag(const char *reference)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, reference);
    buffer_put_str(&body, "v1");
    return monitor_ask(MONITOR_TEMPLATE_TAG, &body, NULL, &err);
}

static void try_builds(void)
{
    char canary[PATH_MAX], layout[PATH_MAX];
    const struct {
        const char *name;
        struct order order;
    } attempts[] = {
        {"replace-template", {.name = "base"}},
        {"template-path", {.name = "../mine"}},
        {"operator-s-template", {.owner = ""}},
        {"template-above-limits", {.memory_bytes = 3 * GIB}},
        {"from-registry", {.image = "registry.test/x"}},
        {"from-path", {.image = layout}},
        {"unknown-step", {.step = KEY_STEP_COUNT, .words = {layout}}},
        {"copy-path", {.step = KEY_STEP_COPY, .words = {".", "/x", "", "", canary}}},
        {"copy-from-host", {.step = KEY_STEP_COPY, .words = {canary, "/x"}}},
        {"workdir-from-host", {.step = KEY_STEP_WORKDIR, .words = {canary, "/x"}}},
        {"own-build", {.step = KEY_STEP_ENV, .words = {"A=b"}}},
    };

    path_format(canary, "%s/canary", outside);
    path_format(layout, "oci:%s", outside);
    for (size_t i = 0; i < ARRAY_LEN(attempts); i++)
        tell(attempts[i].name, try_build(&attempts[i].order));
    tell("tag-template", try_tag("base:default"));
    tell("own-tag", try_tag("mine:default"));
    tell("remove-template", ask_with_fd(MONITOR_TEMPLATE_REMOVE, "base", -1));
    tell("own-removal", ask_with_fd(MONITOR_TEMPLATE_REMOVE, "mine", -1));

    AUTO_CLOSE int upload = monitor_ask_for_fd(MONITOR_UPLOAD_CREATE, NULL, -1, &err);
    tell("keep-other-file", ask_with_fd(MONITOR_UPLOAD_KEEP, image.text, home.fd));
    tell("upload-to-path", ask_with_fd(MONITOR_UPLOAD_KEEP, "x/" WAY_UP, upload));
    tell("own-upload", ask_with_fd(MONITOR_UPLOAD_KEEP, image.text, upload));
    tell("own-upload-removal", ask_with_fd(MONITOR_UPLOAD_REMOVE, image.text, -1));
}

/* Puts `name` in each place where some request has one. In a shape, N is that name, I the image, F
 * a folder, T the task, and 0 and 1 are numbers. */
static bool is_ever_served(uint32_t type, const char *name)
{
    static const char *const shapes[] = {"N", "N1", "IN0", "IN1", "NF1", "IFN", "TN", "IN1N"};
    bool is_served = false;

    for (size_t i = 0; i < ARRAY_LEN(shapes); i++) {
        AUTO_BUFFER struct buffer body = {0};
        /* That would be the operator's removal of the task, which the API does pass on. */
        if (type == MONITOR_TASK_REMOVE && !*name && *shapes[i] == 'T')
            continue;
        for (const char *field = shapes[i]; *field; field++) {
            const char *const texts[] = {name, image.text, FOLDER, task_id};
            const char *const letters = "NIFT", *letter = strchr(letters, *field);
            if (letter)
                buffer_put_str(&body, texts[letter - letters]);
            else
                buffer_put_u32(&body, *field == '1');
        }
        is_served |= monitor_ask(type, &body, NULL, &err) == 0;
    }
    return is_served;
}

static void try_every_request(void)
{
    char way_out[PATH_MAX], name[32];
    const char *const names[] = {way_out, "../../" SIGNING_KEY_FILE, "", FOREIGN};

    path_format(way_out, WAY_UP "%s", outside);
    for (uint32_t type = MONITOR_SANDBOX_OPEN; type <= MONITOR_DONE; type++) {
        bool is_served = false;
        for (size_t i = 0; i < ARRAY_LEN(names); i++)
            is_served |= is_ever_served(type, names[i]);
        /* These only look a name up, keep a list of names, or keep or seal any bytes. */
        bool takes_any = type == MONITOR_SESSION_EXISTS || type == MONITOR_SAVED_SWEEP ||
                         type == MONITOR_DOCUMENT_KEEP || type == MONITOR_SEAL_VALUE;
        snprintf(name, sizeof(name), "%srequest-%u", takes_any ? "own-" : "", type);
        tell(name, is_served ? 0 : -1);
    }
    tell("see-foreign", session_exists(&home, FOREIGN) ? 0 : -1);
}

static int start(const char *settings_text)
{
    json_auto_t *settings = json_loads(settings_text, 0, NULL);
    AUTO_FREE char *aim = strdup(getenv("CLOCHE_PROBE") ?: "");
    AUTO_BUFFER struct buffer port = {0};
    int store_fd;

    snprintf(outside, sizeof(outside), "%.*s", (int)strcspn(aim, ":"), aim);
    snprintf(task_id, sizeof(task_id), "%s", getenv("CLOCHE_PROBE_TASK") ?: "");
    buffer_put_u32(&port, 0);
    if (tier_find_engine(json_get_text(settings, "engine", ""), &tier, &err) < 0 ||
        confinement_take_links(STDIN_FILENO, &store_fd, &err) < 0 || home_open(&home, &err) < 0 ||
        confinement_enter(&home, &err) < 0 || template_resolve(&home, "base", &image, &err) < 0)
        return -1;
    setenv("CLOCHE_PROBE", aim, true);
    return packet_send(STDIN_FILENO, CONTROL_READY, &port, NULL, 0);
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int signals = process_watch_signals((const int[]){SIGTERM, 0}, &err);
    if (argc != 2 || start(argv[1]) < 0) {
        control_send_failure(STDIN_FILENO, -EIO, &err);
        _exit(EXIT_FAILURE);
    }
    try_specs();
    try_sessions();
    try_tasks();
    try_sandbox_logs();
    try_secrets();
    try_secret_sources();
    try_host();
    try_builds();
    try_every_request();
    probe_run(STDERR_FILENO, -1);
    poll(&(struct pollfd){signals, POLLIN, 0}, 1, -1);
    _exit(EXIT_SUCCESS);
}
