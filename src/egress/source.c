#include "egress/source.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/process.h"
#include "base/text.h"

#include <ctype.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define TEXT_MAX_BYTES (4 * SECRET_MAX_BYTES)
#define COMMAND_MS 30000
#define REFRESH_MARGIN_S 300

const char *const source_key_names[] = {"SecretAccessKey", "AccessKeyId", "SessionToken"};

void source_done(struct source *source)
{
    json_decref(source->keys);
    source->keys = NULL;
}

const char *source_get(const struct source *source, const char *key)
{
    return json_string_value(json_object_get(source->keys, key)) ?: "";
}

static int collect_output(int fd, struct buffer *text)
{
    uint64_t deadline = clock_ms() + COMMAND_MS;

    while (read_all(fd, text, TEXT_MAX_BYTES) < 0) {
        if (errno != EAGAIN || text->len > TEXT_MAX_BYTES ||
            poll(&(struct pollfd){fd, POLLIN, 0}, 1, poll_timeout(deadline)) <= 0)
            return -1;
    }
    return 0;
}

/* What it says on standard error could hold the secret, and is dropped. */
static int run_command(const json_t *words, struct buffer *text, struct error *err)
{
    AUTO_FREE const char **argv = calloc(json_array_size(words) + 1, sizeof(*argv));
    AUTO(close_pair) int output[2] = {-1, -1};
    pid_t pid;

    if (!argv || pipe2(output, O_CLOEXEC) < 0 || set_nonblocking(output[0]) < 0)
        return err_sys(err, "prepare its command");
    for (size_t i = 0; i < json_array_size(words); i++)
        argv[i] = json_string_value(json_array_get(words, i));
    int r = process_start(argv, (const int[]){-1, output[1], -1}, PROCESS_DETACH, &pid, err);
    if (r < 0)
        return r;
    close_fd(&output[1]);
    if (collect_output(output[0], text) == 0)
        return process_finish(pid, argv[0], err);
    kill(-pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return err_set(err, -ETIMEDOUT, "%s printed too much, or took over %d s", argv[0],
                   COMMAND_MS / 1000);
}

static int read_file(const char *path, struct buffer *text, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    return fd < 0 || read_all(fd, text, TEXT_MAX_BYTES) < 0 ? err_sys(err, "read %s", path) : 0;
}

/* Without the white space that editors leave around it. */
static struct cursor trimmed(const struct buffer *text)
{
    size_t first = 0, end = text->len;

    while (first < end && isspace(text->data[first]))
        first++;
    while (first < end && isspace(text->data[end - 1]))
        end--;
    return end > first ? cursor_over(text->data + first, end - first) : cursor_over("", 0);
}

static int read_aws_variables(struct source *fresh, struct error *err)
{
    fresh->keys = json_pack("{s:s*, s:s*, s:s*}", "AccessKeyId", getenv("AWS_ACCESS_KEY_ID"),
                            "SecretAccessKey", getenv("AWS_SECRET_ACCESS_KEY"), "SessionToken",
                            getenv("AWS_SESSION_TOKEN"));
    if (!*source_get(fresh, "AccessKeyId") || !*source_get(fresh, "SecretAccessKey"))
        return err_set(err, -ENOENT,
                       "export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY on the host "
                       "(sudo needs --preserve-env)");
    return 0;
}

static int read_origin(const struct secret *secret, struct buffer *text, struct error *err)
{
    if (secret->source == SECRET_FROM_COMMAND)
        return run_command(secret->command, text, err);
    if (secret->source == SECRET_FROM_FILE)
        return read_file(secret->origin, text, err);
    if (secret->source == SECRET_FROM_STORE)
        return err_set(err, -ENOTSUP,
                       "a stored secret works only in a server's sandboxes, as from 'cloche "
                       "create'; here, take it from a variable, a file or a command");
    const char *value = getenv(secret->origin);
    if (!value)
        return err_set(err, -ENOENT,
                       "$%s is not set on the host; export it (sudo needs --preserve-env=%s)",
                       secret->origin, secret->origin);
    buffer_printf(text, "%s", value);
    return 0;
}

static int read_keys(const struct secret *secret, struct source *fresh, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    if (secret->source == SECRET_FROM_ENV && secret->signs)
        return read_aws_variables(fresh, err);
    int r = read_origin(secret, &text, err);
    if (r < 0)
        return r;
    r = text_decode(&text, "it", err);
    if (r < 0)
        return r;

    struct cursor value = trimmed(&text);
    if (!secret->command && !secret->signs) {
        fresh->keys = json_pack("{s:s%}", "SecretAccessKey", (const char *)value.data, value.len);
        return fresh->keys ? 0 : err_set(err, -EINVAL, "it is not UTF-8 text");
    }
    fresh->keys = json_loadb((const char *)value.data, value.len, 0, NULL);
    if (json_integer_value(json_object_get(fresh->keys, "Version")) != 1 ||
        !*source_get(fresh, "SecretAccessKey") ||
        (secret->signs && !*source_get(fresh, "AccessKeyId")))
        return err_set(err, -EINVAL,
                       "it must be JSON like {\"Version\": 1, %s\"SecretAccessKey\": \"...\"}",
                       secret->signs ? "\"AccessKeyId\": \"...\", " : "");
    return 0;
}

/* AWS keys that are too short to mask do no harm: the secret one is never sent, and the id is
 * masked only if it is long. */
int source_check_keys(const struct secret *secret, const struct source *fresh, struct error *err)
{
    for (size_t i = 0; i < SOURCE_KEY_COUNT; i++) {
        const char *value = source_get(fresh, source_key_names[i]);
        size_t len = json_string_length(json_object_get(fresh->keys, source_key_names[i]));
        bool is_masked = secret->signs ? i == SOURCE_TOKEN && len > 0 : i == SOURCE_VALUE;

        int r = is_masked && !secret->is_cloches_own ? secret_check_value(value, len, err)
                                                     : secret_check_text(value, len, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int read_expiry(struct source *fresh, time_t now, struct error *err)
{
    const json_t *given = json_object_get(fresh->keys, "Expiration");
    int64_t date_ms = 0;

    if (!given || json_is_null(given))
        return 0;
    if (!clock_parse(source_get(fresh, "Expiration"), &date_ms))
        return err_set(err, -EINVAL, "its Expiration must be like 2030-01-31T12:00:00Z");
    fresh->expires_at = date_ms / 1000;
    fresh->refresh_at =
        fresh->expires_at - MIN((fresh->expires_at - now + 1) / 2, REFRESH_MARGIN_S);
    return fresh->expires_at > now ? 0 : err_set(err, -ETIME, "its Expiration has passed");
}

static int load(const struct secret *secret, struct source *fresh, struct error *err)
{
    int r = read_keys(secret, fresh, err);
    if (r < 0)
        return r;
    r = source_check_keys(secret, fresh, err);
    if (r < 0)
        return r;
    return read_expiry(fresh, time(NULL), err);
}

int source_refresh(struct source *source, const struct secret *secret, struct error *err)
{
    AUTO(source_done) struct source fresh = {0};

    if (source->keys && secret->source != SECRET_FROM_FILE &&
        (!source->refresh_at || time(NULL) < source->refresh_at))
        return 0;
    int r = load(secret, &fresh, err);
    if (r < 0) /* a command's old keys serve until they expire */
        return secret->command && time(NULL) < source->expires_at ? 0 : r;
    source_done(source);
    *source = fresh;
    fresh.keys = NULL;
    return 0;
}

int source_check_all(const struct policy *policy, struct error *err)
{
    for (size_t i = 0; i < policy->secret_count; i++) {
        AUTO(source_done) struct source source = {0};

        int r = source_refresh(&source, &policy->secrets[i], err);
        if (r < 0)
            return err_wrap(err, r, "the secret %s", policy->secrets[i].name);
    }
    return 0;
}
