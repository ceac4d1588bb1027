#include "base/units.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/help.h"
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

static const struct option_spec env_specs[] = {
    {"--owner", "NAME",
     "Create the key for this owner. The key sees only that owner's sandboxes. The default owner "
     "is named 'default'."},
    {0},
};

static const struct usage env_usage = {
    .synopsis = "Usage: cloche env [options]\n",
    .about = "Creates a new API key, and prints shell 'export' lines that point the E2B SDKs at "
             "the running server with that key. The server must have been started with --listen. "
             "If the server's HTTPS certificate comes from a private authority, further lines "
             "make programs trust that authority.\n",
    .options = env_specs,
    .notes = HELP_OWNER "\n",
    .example = "  eval \"$(cloche env)\"\n",
};

int command_env(struct args *args, struct error *err)
{
    json_auto_t *answer = NULL;
    json_auto_t *trust = json_object();
    const char *owner, *name;
    json_t *file;

    int r = args_read(args, &env_usage, &owner, 0, 0, err);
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

static const struct option_spec key_specs[] = {
    {"--max-sandboxes", "N", "Limit how many sandboxes the owner may have running at once."},
    {"--approver", NULL,
     "Create a key for a person who approves and denies waiting actions. Such a key cannot start "
     "or enter a sandbox."},
    {0},
};

static const struct usage create_usage = {
    .synopsis = "Usage: cloche key create [options] OWNER\n",
    .about = "Creates an API key on the running server and prints it. The key is shown only this "
             "once. It gives access to OWNER's sandboxes, and to no others.\n",
    .options = key_specs,
    .notes = HELP_OWNER "\n",
    .example = "  cloche key create --max-sandboxes 20 team-a\n",
};

static const struct usage ls_usage = {
    .synopsis = "Usage: cloche key ls\n",
    .about = "Lists the owners on the running server, with each owner's number of API keys and "
             "limit on running sandboxes. The keys themselves are not shown.\n",
    .options = key_specs,
    .omitted = EVERY_OPTION,
    .notes = HELP_OWNER "\n",
    .example = "  cloche key ls\n",
};

static const struct usage rm_usage = {
    .synopsis = "Usage: cloche key rm OWNER\n",
    .about = "Revokes all of OWNER's API keys. The owner's sandboxes are not removed.\n",
    .options = key_specs,
    .omitted = EVERY_OPTION,
    .notes = HELP_OWNER "\n",
    .example = "  cloche key rm team-a\n",
};

static const struct usage public_usage = {
    .synopsis = "Usage: cloche key public\n",
    .about = "Prints the public key that verifies this installation's receipts, in PEM format. "
             "Give it to anyone who will run 'cloche verify --key' elsewhere.\n",
    .options = key_specs,
    .omitted = EVERY_OPTION,
    .notes = HELP_RECEIPT "\n",
    .example = "  cloche key public > cloche.pem\n",
};

static const struct subcommand key_subcommands[] = {
    {"key create", "Create an API key for an owner.", &create_usage},
    {"key ls", "List the owners and how many keys each has.", &ls_usage},
    {"key rm", "Revoke all of an owner's keys.", &rm_usage},
    {"key public", "Print the public key that verifies receipts.", &public_usage},
    {0},
};

static const struct usage key_usage = {
    .synopsis = "Usage: cloche key SUBCOMMAND [options]\n",
    .about = "Manages the API keys with which clients use the running server, and prints the "
             "public key that verifies receipts. " HELP_OWNER " " HELP_RECEIPT "\n",
    .options = key_specs,
    .subcommands = key_subcommands,
    .example = "  cloche key create team-a\n",
};

int command_key(struct args *args, struct error *err)
{
    json_auto_t *answer = NULL;
    const char *given[2];

    int r = args_read(args, &key_usage, given, 1, 2, err);
    if (r < 0)
        return r;
    const char *action = args->rest[0], *owner = args->rest[1];
    if (str_equal(action, "public") && !owner)
        return print_public_key(err);
    if (remote_is_on() && !str_equal(action, "public"))
        return remote_refuse("only an operator manages keys", err);
    if (str_equal(action, "ls") && !owner)
        return list_owners(err);
    if (str_equal(action, "rm") && owner)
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
