/* cloche replay. A run is compared by its facts: an object from what each is about to what it was.
 */
#include "audit/receipt.h"
#include "base/io.h"
#include "base/text.h"
#include "base/walk.h"
#include "cli/command_receipts.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/setting.h"
#include "cli/timeline.h"
#include "run/rerun.h"

enum {
    OPT_KEY,
    OPT_INPUTS,
    OPT_ENV,
    OPT_OUT,
    OPT_ISOLATION,
    OPT_ONLINE,
    OPT_OFFLINE,
    OPT_JSON,
    OPT_COUNT,
};

static const struct option_spec specs[] = {
    [OPT_KEY] = RECEIPT_KEY_OPTION,
    [OPT_INPUTS] = {"--inputs", "DIR",
                    "Take the input files from DIR, under the names that they had in the "
                    "sandbox. By default Cloche uses their original paths."},
    [OPT_ENV] = {"--env", "K=V",
                 "Give the value of an environment variable that the run had, since the receipt "
                 "does not hold the value. Repeatable."},
    [OPT_OUT] = {"--out", "DIR",
                 "Save the files that the repeated run creates in DIR. By default they are "
                 "discarded."},
    [OPT_ISOLATION] = {"--isolation", "TIER",
                       "Choose the tier. The default is the tier in the receipt, or auto if you "
                       "give --key."},
    [OPT_ONLINE] = {"--online", NULL,
                    "Give the run its original network and secrets. Its requests are really sent "
                    "again."},
    [OPT_OFFLINE] = {"--offline", NULL,
                     "Give the run no network. If the original run had a network, you must give "
                     "either --online or --offline."},
    [OPT_JSON] = {"--json", NULL, "Print the differences as JSON."},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche replay [options] FILE\n",
    .about = "Verifies the receipt in FILE, repeats each 'cloche run' that it records, and "
             "reports what differs. " HELP_RECEIPT
             " If an input or an environment variable has changed since a run, Cloche reports the "
             "change and does not repeat that run.\n",
    .options = specs,
    .notes = HELP_TIER
    "\n\n"
    "The exit status is 0 if nothing differs, 1 if something differs, and 125 after an "
    "error.\n",
    .example = "  cloche replay --offline job.receipt\n",
};

static void add_fact(json_t *facts, const char *about, const char *name, json_t *value)
{
    json_auto_t *key = json_sprintf("%s%s%s", about, *name ? " " : "", name);

    json_object_set_new(facts, json_string_value(key), value);
}

static json_t *member(const json_t *entry, const char *key)
{
    return json_incref(json_object_get(entry, key));
}

static json_t *facts_of(const json_t *entries, const char *sandbox, bool only_files_in)
{
    json_t *facts = json_object();
    size_t abridged = 0;

    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *event = json_get_text(entry, "event", ""),
                   *path = json_get_text(entry, "path_base64", json_get_text(entry, "path", ""));
        if (!str_equal(json_get_text(entry, "sandbox", ""), sandbox) ||
            (only_files_in && (!str_equal(event, "input") || str_equal(path, "-"))))
            continue;
        if (json_object_get(entry, "other_files")) {
            /* Two inputs can both have the name ".". */
            json_auto_t *name = json_sprintf("%s (other files, %zu)", path, ++abridged);
            add_fact(facts, event, json_string_value(name), member(entry, "sha256"));
        } else if (str_equal(event, "input") || str_equal(event, "artifact")) {
            add_fact(facts, event, path, member(entry, "sha256"));
        } else if (str_equal(event, "sandbox")) {
            add_fact(facts, "template", "", member(entry, "image"));
            add_fact(facts, "isolation", "", member(entry, "isolation"));
        } else if (str_equal(event, "result")) {
            add_fact(facts, "exit_code", "", member(entry, "exit_code"));
            add_fact(facts, "ended_by", "", member(entry, "ended_by"));
            add_fact(facts, "stdout", "", member(json_object_get(entry, "stdout"), "sha256"));
            add_fact(facts, "stderr", "", member(json_object_get(entry, "stderr"), "sha256"));
        } else if (str_equal(event, "network")) {
            json_auto_t *about = json_sprintf("network: %s %s", json_get_text(entry, "verdict", ""),
                                              json_get_text(entry, "target", ""));
            add_fact(facts, json_string_value(about), json_get_text(entry, "request", ""),
                     json_string("happened"));
        }
    }
    return facts;
}

static int compare(const json_t *recorded, const char *sandbox, struct log *log, bool only_files_in,
                   json_t *differences, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    json_auto_t *entries = json_array();
    struct chain chain;
    const char *about;
    json_t *value;

    int r = log_text(log, &text, err);
    if (r < 0)
        return r;
    r = log_verify(&text, UINT64_MAX, entries, &chain, err);
    if (r < 0)
        return r;
    json_auto_t *then = facts_of(recorded, sandbox, only_files_in);
    json_auto_t *now = facts_of(entries, log->sandbox, only_files_in);
    json_auto_t *all = json_copy(then);
    json_object_update(all, now);
    json_object_foreach (all, about, value) {
        if (!json_equal(json_object_get(then, about), json_object_get(now, about)))
            json_array_append_new(differences,
                                  json_pack("{s:s, s:s, s:O?, s:O?}", "sandbox", sandbox, "about",
                                            about, "then", json_object_get(then, about), "now",
                                            json_object_get(now, about)));
    }
    return 0;
}

/* The inputs must be listed now as they were then, or all would seem to differ. */
static enum inputs_listing find_listing(const json_t *entries, const char *sandbox)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        if (json_object_get(entry, "other_files") &&
            str_equal(json_get_text(entry, "sandbox", ""), sandbox))
            return LISTING_THOUSANDS;
    }
    return LISTING_ALL;
}

/* Without a sandbox, so that no file goes into one but those that the receipt names by digest. */
static int compare_inputs(const struct run *run, const json_t *recorded, const char *sandbox,
                          json_t *differences, struct error *err)
{
    AUTO_FCLOSE FILE *nowhere = fopen("/dev/null", "we");
    AUTO_TASK(scratch);
    unsigned labels = 0;

    if (!nowhere)
        return err_sys(err, "open /dev/null");
    const struct task_order order = {"", .owner = DEFAULT_OWNER, .is_passing = true};
    int r = task_create(&scratch, NULL, &order, err);
    if (r < 0)
        return r;
    r = inputs_send(&run->inputs, nowhere, &scratch.log, &labels, err);
    if (r < 0)
        return r;
    return compare(recorded, sandbox, &scratch.log, true, differences, err);
}

static int compare_variables(const json_t *command, const json_t *values, json_t *env,
                             json_t *differences, struct error *err)
{
    const json_t *logged = json_object_get(command, "variables");
    json_auto_t *changed = json_object();
    const char *name;
    json_t *now;

    int r = rerun_match_variables(command, values, env, changed, err);
    json_object_foreach (changed, name, now)
        json_array_append_new(
            differences,
            json_pack("{s:s, s:o, s:s, s:O}", "sandbox", json_get_text(command, "sandbox", ""),
                      "about", json_sprintf("variable %s", name), "then",
                      json_get_text(json_object_get(logged, name), "sha256", ""), "now", now));
    return r;
}

static int drop_output(void *context, enum lane lane, const void *data, size_t len,
                       struct error *err)
{
    (void)context, (void)lane, (void)data, (void)len, (void)err;
    return 0;
}

static int set_network(struct run_options *options, const json_t *sandbox, const char *const *given,
                       struct error *err)
{
    json_t *policy = json_object_get(sandbox, "policy");
    struct json_place place;

    if (given[OPT_OFFLINE] || (json_array_size(json_object_get(policy, "allow")) == 0 &&
                               !json_object_get(policy, "ask_unlisted")))
        return 0;
    if (!given[OPT_ONLINE])
        return err_set(
            err, -EINVAL,
            "the run had a network; give --online to send its requests again, or --offline");
    options->run.sandbox.public_only = json_is_true(json_object_get(sandbox, "public_only"));
    int r = policy_parse(&options->policy, policy, &place, err);
    if (r < 0)
        return r;
    /* A secret's source is a file or a command on this host. */
    if (given[OPT_KEY] && options->policy.secret_count > 0)
        return err_set(
            err, -EPERM,
            "a receipt that needs --key cannot name this host's secrets; give --offline");
    return run_options_apply_policy(options, err);
}

struct scratch_folder {
    char path[PATH_MAX];
};

static void scratch_folder_done(struct scratch_folder *folder)
{
    struct error ignored;

    if (*folder->path)
        remove_tree(AT_FDCWD, folder->path, &ignored);
}

static int choose_out_dir(struct run_options *options, const char *given,
                          struct scratch_folder *scratch, struct error *err)
{
    options->out_dir = given;
    if (given)
        return 0;
    if (path_format(scratch->path, "%s/cloche-replay-XXXXXX", getenv("TMPDIR") ?: "/var/tmp") < 0 ||
        !mkdtemp(scratch->path))
        return err_sys(err, "create a folder for the artifacts; give --out");
    options->out_dir = scratch->path;
    return 0;
}

static int replay_run(const json_t *recorded, const json_t *sandbox, const json_t *command,
                      const char *const *given, const json_t *values, json_t *differences,
                      struct error *err)
{
    json_auto_t *env = json_array();
    AUTO(run_options_done) struct run_options options = RUN_OPTIONS_DEFAULT;
    AUTO(scratch_folder_done) struct scratch_folder scratch = {""};
    const char *id = json_get_text(sandbox, "sandbox", "");
    size_t known = json_array_size(differences);
    AUTO_SETTING(setting);

    /* A stranger does not get to choose the container tier. */
    const char *usual = given[OPT_KEY] ? "auto" : json_get_text(sandbox, "isolation", "auto");
    options.isolation = given[OPT_ISOLATION] ?: usual;
    options.needs_log = true;
    options.run.on_output = drop_output;
    int r = set_network(&options, sandbox, given, err);
    if (r < 0)
        return r;
    r = compare_variables(command, values, env, differences, err);
    if (r < 0)
        return r;
    r = rerun_load(&options.run, sandbox, command, env, given[OPT_INPUTS], err);
    if (r < 0)
        return r;
    options.run.inputs.listing = find_listing(recorded, id);
    r = compare_inputs(&options.run, recorded, id, differences, err);
    if (r < 0 || json_array_size(differences) > known)
        return r;

    json_auto_t *facts = facts_of(recorded, id, false);
    options.run.stdin_fd = json_object_get(facts, "input -") ? STDIN_FILENO : -1;
    if (json_is_integer(json_object_get(command, "max_artifacts"))) {
        r = choose_out_dir(&options, given[OPT_OUT], &scratch, err);
        if (r < 0)
            return r;
    }
    r = setting_begin(&setting, &options, err);
    if (r < 0)
        return r;
    r = run_perform(&options.run, &setting.home, &(struct call_result){0}, err);
    if (r < 0)
        return r;
    return compare(recorded, id, &setting.task.log, false, differences, err);
}

static const json_t *find_run(const json_t *predicate, const json_t *sandbox)
{
    const json_t *commands = json_object_get(predicate, "commands");

    for (size_t i = 0; i < json_array_size(commands); i++) {
        const json_t *command = json_array_get(commands, i);
        if (json_object_get(command, "timeout_ms") &&
            json_equal(json_object_get(command, "sandbox"), json_object_get(sandbox, "sandbox")))
            return command;
    }
    return NULL;
}

static void print_differences(const json_t *differences)
{
    for (size_t i = 0; i < json_array_size(differences); i++) {
        const json_t *item = json_array_get(differences, i);
        AUTO_FREE char *then = json_dumps(json_object_get(item, "then"), JSON_ENCODE_ANY);
        AUTO_FREE char *now = json_dumps(json_object_get(item, "now"), JSON_ENCODE_ANY);
        timeline_print("differs: %s: %s then, %s now", json_get_text(item, "about", ""), then ?: "",
                       now ?: "");
    }
    if (json_array_size(differences) == 0)
        puts("nothing differs");
}

int command_replay(struct args *args, struct error *err)
{
    json_auto_t *differences = json_array();
    json_auto_t *values = json_object();
    json_auto_t *predicate = NULL;
    const char *given[OPT_COUNT];
    size_t runs = 0, others = 0;

    args->pairs = values;
    int r = args_read(args, &usage, given, 1, 1, err);
    if (r < 0)
        return r;
    r = receipts_load(args->rest[0], given[OPT_KEY], &predicate, err);
    if (r < 0)
        return r;
    if (given[OPT_ONLINE] && given[OPT_OFFLINE])
        return err_set(err, -EINVAL, "give --online or --offline, and not both");
    json_auto_t *entries = receipt_entries(predicate);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        if (!str_equal(json_get_text(entry, "event", ""), "sandbox"))
            continue;
        const json_t *command = find_run(predicate, entry);
        ++*(command ? &runs : &others);
        r = command ? replay_run(entries, entry, command, given, values, differences, err) : 0;
        if (r < 0)
            return r;
    }
    if (runs == 0)
        return err_set(err, -ENOTSUP,
                       "the receipt has no 'cloche run'; of a long-lived sandbox's files it has "
                       "only digests, so that cannot be replayed");
    if (others > 0)
        say("left out %zu of the task's sandboxes, which were long-lived or ran nothing", others);
    json_auto_t *answer = json_pack("{s:I, s:I, s:O}", "replayed", (json_int_t)runs, "left_out",
                                    (json_int_t)others, "differences", differences);
    if (given[OPT_JSON])
        r = json_print(answer, err);
    else
        print_differences(differences);
    return r < 0 ? r : json_array_size(differences) > 0;
}
