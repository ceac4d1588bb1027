#include "run/rerun.h"

#include "base/io.h"
#include "client/log_entries.h"

#define SALT_DIGITS 32

static json_t *list_words(const char *const *words, bool *exact)
{
    json_t *list = json_array();

    for (; *words; words++) {
        json_t *word = json_text(*words);
        *exact &= str_equal(json_string_value(word) ?: "", *words);
        json_array_append_new(list, word);
    }
    return list;
}

/* A script from a pipe is nowhere else, and so goes in whole, unless it is private. */
static void add_piped_script(json_t *fields, const struct inputs *inputs, const char *source,
                             bool *exact)
{
    AUTO_CLOSE int fd = open(source, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};

    if (inputs_labels_of(inputs, source) & LABEL_PRIVATE ||
        read_all(fd, &text, SCRIPT_MAX_BYTES) < 0 || !buffer_text(&text))
        *exact = false;
    else
        log_entry_set_text(fields, "code", (char *)text.data, text.len);
    *exact &= !json_object_get(fields, "code_base64");
}

/* A client's paths mean nothing on this host, so its files have no source. */
static void add_tree(json_t *fields, const struct inputs *inputs, bool *exact)
{
    const char *script = inputs->tree.script;

    json_array_append_new(json_object_get(fields, "inputs"), json_pack("[s, s]", "", ""));
    if (script && inputs_labels_of(inputs, "-") & LABEL_PRIVATE)
        *exact = false;
    else if (script)
        log_entry_set_text(fields, "code", script, strlen(script));
}

static struct digest_hex salted_digest(const char *salt, const char *value)
{
    struct digest digest;

    digest_init(&digest);
    digest_add(&digest, salt, strlen(salt));
    digest_add(&digest, value, strlen(value));
    return digest_finish(&digest);
}

/* A receipt is made to be shared, and a variable often holds a credential. */
static json_t *describe_variables(const char *const *env, bool *exact)
{
    json_auto_t *variables = json_object();
    char salt[SALT_DIGITS + 1];

    for (; *env; env++) {
        size_t len = strcspn(*env, "=");
        if (random_hex(salt, sizeof(salt)) < 0)
            return NULL;
        json_t *proof = json_pack("{s:s, s:s}", "salt", salt, "sha256",
                                  salted_digest(salt, *env + len + ((*env)[len] != '\0')).text);
        *exact &= json_object_setn_new(variables, *env, len, proof) == 0;
    }
    return json_incref(variables);
}

json_t *rerun_describe(const struct run *run, unsigned labels)
{
    json_t *inputs = json_array();
    bool exact = true;
    json_t *argv = list_words(run->request.argv, &exact),
           *variables = describe_variables(run->request.env, &exact);
    json_t *fields =
        json_pack("{s:o, s:o, s:b, s:o, s:o, s:I, s:I, s:o}", "argv", argv, "variables", variables,
                  "warm", run->request.python, "inputs", inputs, "labels", labels_to_json(labels),
                  "timeout_ms", (json_int_t)run->timeout_ms, "max_output",
                  (json_int_t)MIN(run->max_output, INT64_MAX), "max_artifacts",
                  run->out_fd < 0 && !run->collect ? json_null()
                                                   : json_integer((json_int_t)run->max_artifacts));

    for (size_t i = 0; fields && i < run->inputs.count; i++) {
        const struct input *input = &run->inputs.items[i];
        if (str_starts(input->source, INPUTS_PIPED))
            add_piped_script(fields, &run->inputs, input->source, &exact);
        else
            json_array_append_new(
                inputs,
                list_words((const char *const[]){input->name, input->source, NULL}, &exact));
    }
    if (run->inputs.tree.write)
        add_tree(fields, &run->inputs, &exact);
    if (run->sandbox.folder_count > 0)
        json_object_set_new(fields, "mounts", json_true());
    if (!exact)
        json_object_set_new(fields, "cut", json_true());
    return fields;
}

static const char **take_words(const json_t *list)
{
    const char **words = calloc(json_array_size(list) + 1, sizeof(*words));

    for (size_t i = 0; words && i < json_array_size(list); i++)
        words[i] = json_text_at(list, i);
    return words;
}

int rerun_match_variables(const json_t *command, const json_t *values, json_t *env, json_t *changed,
                          struct error *err)
{
    const char *name;
    json_t *proof;

    json_array_extend(env, json_object_get(command, "env")); /* as the first release logged them */
    json_object_foreach (json_object_get(command, "variables"), name, proof) {
        const char *value = json_get_text(values, name, NULL);
        if (!value)
            return err_set(
                err, -EINVAL,
                "the run had the variable %.100s, whose value is not in the receipt; give "
                "it with --env %.100s=VALUE",
                name, name);
        const struct digest_hex now = salted_digest(json_get_text(proof, "salt", ""), value);
        if (!str_equal(now.text, json_get_text(proof, "sha256", "")))
            json_object_set_new(changed, name, json_string(now.text));
        json_array_append_new(env, json_sprintf("%s=%s", name, value));
    }
    return 0;
}

static int load_inputs(struct inputs *inputs, const json_t *command, const char *folder,
                       struct error *err)
{
    const json_t *list = json_object_get(command, "inputs"),
                 *code = json_object_get(command, "code");
    char path[PATH_MAX];

    /* The sandbox gets the labels that it had, and its inputs add none. */
    int r = inputs_label(inputs, "/", false, err);
    if (r < 0)
        return r;
    r = inputs_label(inputs, "-", false, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = "", *source = "";
        json_unpack(json_array_get(list, i), "[s, s]", &name, &source);
        if (!folder && !*source)
            return err_set(err, -EINVAL,
                           "the run's files were sent to a server; put them in a folder, and "
                           "give that as --inputs");
        if (folder && path_format(path, "%s/%s", folder, name) < 0)
            return err_sys(err, "find the input %s", name);
        r = inputs_add_as(inputs, folder ? path : source, name, err);
        if (r < 0)
            return r;
    }
    if (!code)
        return 0;
    return inputs_add_text(inputs, json_string_value(code), json_string_length(code), err);
}

int rerun_load(struct run *run, const json_t *sandbox, const json_t *command, const json_t *env,
               const char *folder, struct error *err)
{
    const json_t *limits = json_object_get(sandbox, "limits");

    if (json_object_get(command, "cut"))
        return err_set(
            err, -ENOTSUP,
            "the receipt does not have all of the command: it was too long, private or not UTF-8");
    if (json_object_get(command, "mounts"))
        return err_set(err, -ENOTSUP,
                       "the run had a --mount, whose files the receipt does not record");
    /* Or whoever has a key could name any file of this host. */
    if (json_object_get(command, "reported") && !folder &&
        json_array_size(json_object_get(command, "inputs")) > 0)
        return err_set(err, -EINVAL,
                       "the run had its inputs on another host; put them in a folder, and give "
                       "that as --inputs");
    run->sandbox.template = json_get_text(sandbox, "template", "");
    run->sandbox.labels = labels_stored(json_object_get(command, "labels"));
    run->sandbox.limits =
        limits_from_json(limits, json_is_true(json_object_get(limits, "writable")));
    run->request =
        (struct run_request){json_is_true(json_object_get(command, "warm")),
                             take_words(json_object_get(command, "argv")), take_words(env)};
    run->timeout_ms = (uint64_t)json_get_int(command, "timeout_ms");
    run->max_output = (uint64_t)json_get_int(command, "max_output");
    run->max_artifacts = (uint64_t)json_get_int(command, "max_artifacts");
    if (!run->request.argv || !run->request.env || !*run->request.argv)
        return err_set(err, -EINVAL, "the receipt's command is malformed");
    int r = limits_check(&run->sandbox.limits, err);
    if (r < 0)
        return r;
    return load_inputs(&run->inputs, command, folder, err);
}
