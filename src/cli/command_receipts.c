/* cloche verify. */
#include "cli/command_receipts.h"

#include "audit/receipt.h"
#include "base/io.h"
#include "base/text.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/receipt_key.h"
#include "cli/timeline.h"
#include "jail/child.h"

static int read_file(const char *path, size_t limit, struct buffer *bytes, struct error *err)
{
    AUTO_CLOSE int fd = str_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 || read_all(fd, bytes, limit) < 0 ? err_sys(err, "read %s", path) : 0;
}

static int put_own_key(void *unused, struct buffer *answer, struct error *err)
{
    struct public_key key;

    (void)unused;
    int r = receipt_key_find(false, &key, err);
    api_end();
    if (r < 0)
        return r;
    buffer_put(answer, key.bytes, sizeof(key.bytes));
    return 0;
}

/* In a child, so that no trace of the private key is in our memory when we parse the receipt. */
static int find_own_key(struct public_key *ret, struct error *err)
{
    const struct child_job job = {"the reading of the signing key", .work = put_own_key};
    AUTO_BUFFER struct buffer answer = {0};

    int r = child_call(&job, &answer, err);
    if (r < 0)
        return err_wrap(err, r,
                        "give the signer's --key, since this installation's is not at hand");
    if (answer.len != sizeof(ret->bytes))
        return err_set(err, -EPROTO, "the signer's key is malformed");
    memcpy(ret->bytes, answer.data, sizeof(ret->bytes));
    return 0;
}

void unopened_done(struct unopened *receipt)
{
    buffer_done(&receipt->envelope);
}

int unopened_read(struct unopened *receipt, const char *key_path, struct error *err)
{
    int r = read_file(receipt->path, ENVELOPE_MAX_BYTES, &receipt->envelope, err);
    if (r < 0)
        return r;
    if (key_path)
        r = signing_read_key(key_path, &receipt->key, err);
    else
        r = find_own_key(&receipt->key, err);
    if (r < 0)
        return r;
    /* Now, because the C library loads its converter for UTF-16 from a file. */
    r = text_decode(&receipt->envelope, receipt->path, err);
    return r == -EINVAL ? -EBADMSG : r;
}

int unopened_open(struct unopened *receipt, json_t **ret_predicate, struct error *err)
{
    int r = receipt_open(&receipt->envelope, &receipt->key, ret_predicate, err);

    return r < 0 ? err_wrap(err, r, "%s", receipt->path) : 0;
}

int receipts_load(const char *path, const char *key_path, json_t **ret_predicate, struct error *err)
{
    AUTO(unopened_done) struct unopened receipt = {.path = path};

    int r = unopened_read(&receipt, key_path, err);
    if (r < 0)
        return r;
    return unopened_open(&receipt, ret_predicate, err);
}

int receipts_verify(const char *path, const char *key_path, const char *log_path,
                    json_t **ret_predicate, struct error *err)
{
    AUTO(unopened_done) struct unopened receipt = {.path = path};
    AUTO_BUFFER struct buffer log = {0};

    int r = unopened_read(&receipt, key_path, err);
    if (r < 0)
        return r;
    r = log_path ? read_file(log_path, LOG_OWN_MAX_BYTES, &log, err) : 0;
    if (r < 0)
        return r;
    r = privilege_drop(&privilege_only_descriptors, err);
    if (r < 0)
        return r;
    r = unopened_open(&receipt, ret_predicate, err);
    if (r < 0 || !log_path)
        return r;
    return receipt_check_log(*ret_predicate, &log, err);
}

static const struct option_spec specs[] = {
    RECEIPT_KEY_OPTION,
    {"--log", "FILE",
     "Also check that this log file begins with all the entries that the receipt signs."},
    {"--json", NULL, "Print the signed contents as JSON."},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche verify [options] FILE\n",
    .about = "Checks that the receipt in FILE is complete and was signed with "
             "the expected key. " HELP_RECEIPT " The check needs no server, network or root.\n",
    .options = specs,
    .notes = "The exit status is 0 if the receipt is genuine, 1 if it is not, and 125 after an "
             "error.\n",
    .example = "  cloche verify --key cloche.pem job.receipt\n",
};

int command_verify(struct args *args, struct error *err)
{
    json_auto_t *predicate = NULL;
    const char *given[3];

    int r = args_read(args, &usage, given, 1, 1, err);
    if (r < 0)
        return r;
    r = receipts_verify(args->rest[0], given[0], given[1], &predicate, err);
    if (r == -EBADMSG) {
        say("%s", err->text);
        return 1;
    }
    if (r < 0)
        return r;
    if (given[2])
        return json_print(predicate, err);
    const char *whose = json_object_get(predicate, "task") ? "task" : "sandbox";
    timeline_print("verified: the %s %s, with %lld entries", whose,
                   json_get_text(predicate, whose, ""),
                   json_get_int(json_object_get(predicate, "log"), "entries"));
    return 0;
}
