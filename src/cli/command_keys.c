#include "base/units.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/receipt_key.h"
#include "cli/trust_variables.h"

#define KEYS "/cloche/v1/keys"

static int make_key(const char *owner, const char *quota, bool approver, json_t **ret_answer,
                    struct error *err)
{
    uint64_t most = 0;

    int r = quota ? parse_count(quota, &most, err) : 0;
    if (r < 0)
        return r;
    return api_call("POST", KEYS,
                    json_pack("{s:s?, s:b, s:o*}", "owner", owner, "approver", approver,
                              "maxSandboxes", quota ? json_integer((json_int_t)most) : NULL),
                    ret_answer, err);
}

/* The value is the API's word, and a shell will evaluate the line, perhaps as root. */
static void print_export(const char *name, const char *value)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/";
    const char *quote = value[strspn(value, plain)] ? "'" : "";

    printf("export %s=%s", name, quote);
    for (; *value; value++) {
        if (*value == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*value);
    }
    puts(quote);
}

int command_env(struct args *args, struct error *err)
{
    const struct usage usage = {
        "Usage: eval \"$(cloche env [options])\"\n\n"
        "Prints the variables that point the E2B SDKs at the running server, with a new key.\n"
        "If the server has an authority of its own, others make programs trust that too.\n",
        (const struct option_spec[]){
            {"--owner", "NAME", "Whose sandboxes the key sees (default: default)"}, {0}},
        NULL,
    };
    json_auto_t *answer = NULL;
    json_auto_t *trust = json_object();
    const char *owner, *name;
    json_t *file;

    int r = args_read(args, &usage, &owner, 0, 0, err);
    if (r < 0)
        return r;
    r = trust_variables_make(trust, err); /* before the call, which leaves us no files */
    if (r < 0)
        return r;
    r = make_key(owner, NULL, false, &answer, err);
    if (r < 0)
        return r;
    const char *url = json_get_text(answer, "url", NULL);
    if (!url)
        return err_set(err, -ENOTCONN,
                       "the SDKs need TCP; start the server with --listen 127.0.0.1:PORT");
    print_export("E2B_API_URL", url);
    print_export("E2B_SANDBOX_URL", url);
    print_export("E2B_DOMAIN", json_get_text(answer, "domain", ""));
    print_export("E2B_API_KEY", json_get_text(answer, "key", ""));
    json_object_foreach (trust, name, file)
        print_export(name, json_string_value(file));
    return 0;
}

static int list_owners(struct error *err)
{
    json_auto_t *owners = NULL;

    int r = api_call("GET", KEYS, NULL, &owners, err);
    if (r == 0)
        printf("%-20s %-6s %s\n", "OWNER", "KEYS", "QUOTA");
    for (size_t i = 0; i < json_array_size(owners); i++) {
        const json_t *owner = json_array_get(owners, i),
                     *quota = json_object_get(owner, "maxSandboxes");
        printf("%-20s %-6lld ", json_get_text(owner, "owner", ""), json_get_int(owner, "keys"));
        printf(json_is_integer(quota) ? "%lld\n" : "-\n", json_integer_value(quota));
    }
    return r;
}

static int print_public_key(struct error *err)
{
    AUTO_BUFFER struct buffer pem = {0};
    struct public_key key;

    int r = receipt_key_find(true, &key, err);
    if (r < 0)
        return r;
    signing_put_key(&pem, &key);
    fputs(buffer_text(&pem) ?: "", stdout);
    return 0;
}

int command_key(struct args *args, struct error *err)
{
    const struct usage usage = {
        "Usage: cloche key create [options] OWNER\n"
        "       cloche key ls\n"
        "       cloche key rm OWNER\n"
        "       cloche key public\n\n"
        "Makes an API key, which is shown only once. An owner's keys see that owner's sandboxes,\n"
        "and no others. 'rm' revokes them all, and leaves the sandboxes. 'public' prints the key\n"
        "that verifies this installation's receipts.\n",
        (const struct option_spec[]){
            {"--max-sandboxes", "N", "The owner's quota of running sandboxes"},
            {"--approver", NULL, "A key for a person, that decides approvals and runs nothing"},
            {0}},
        NULL,
    };
    json_auto_t *answer = NULL;
    const char *given[2];

    int r = args_read(args, &usage, given, 1, 2, err);
    if (r < 0)
        return r;
    const char *action = args->rest[0], *owner = args->rest[1];
    bool bare = !given[0] && !given[1];
    if (str_equal(action, "public") && !owner && bare)
        return print_public_key(err);
    if (remote_is_on() && !str_equal(action, "public"))
        return remote_refuse("only an operator manages keys", err);
    if (str_equal(action, "ls") && !owner && bare)
        return list_owners(err);
    if (str_equal(action, "rm") && owner && bare)
        return api_call("DELETE", http_target(KEYS "/", owner, "").text, NULL, NULL, err);
    if (!str_equal(action, "create") || !owner)
        return err_set(
            err, -EINVAL,
            "write 'create OWNER', 'ls', 'rm OWNER' or 'public'; see 'cloche key --help'");
    r = make_key(owner, given[0], given[1] != NULL, &answer, err);
    if (r == 0)
        puts(json_get_text(answer, "key", ""));
    return r;
}
