#include "api/posted_run.h"

#include "api/command_fields.h"

#define PROMPT_MAX_BYTES (16 * KIB)

static const struct field fields[] = {
    COMMAND_FIELDS,
    {"code", JSON_STRING},
    {"script", JSON_STRING},
    {"args", JSON_ARRAY},
    {"files", JSON_ARRAY},
    {"trusted", JSON_ARRAY},
    {"private", JSON_ARRAY},
    {"out", JSON_TRUE},
    {"max_artifacts", FIELD_QUANTITY},
    {"prompt", JSON_STRING},
    {"receipt", JSON_TRUE},
    /* So that a policy file can be the start of a request. */
    {"version", JSON_INTEGER},
    {"$schema", JSON_STRING},
    {0},
};

void posted_run_done(struct posted_run *order)
{
    run_request_done(&order->run.request);
    inputs_done(&order->run.inputs);
    run_files_done(&order->files);
    json_decref(order->words);
    json_decref(order->variables);
}

/* What a user of the command line, or of E2B's routes, would try. */
static int refuse_lookalikes(const json_t *object, struct error *err)
{
    static const char *const advice[][2] = {
        {"in", "send the files as \"files\""},
        {"mount", "send the files as \"files\""},
        {"patch", "the files that changed come back in \"artifacts\""},
        {"cwd", "a run starts in /home/user, so write [\"sh\", \"-c\", \"cd DIR && ...\"]"},
        {"user", "\"writable\": true runs the command as root"},
        {"cmd", "write \"command\""},
        {"templateID", "write \"template\""},
        {"envVars", "write \"env\""},
        {"network", "list the hosts in \"allow\""},
    };

    for (size_t i = 0; i < ARRAY_LEN(advice); i++) {
        if (json_object_get(object, advice[i][0]))
            return err_set(err, -EINVAL, "this route has no field \"%s\"; %s", advice[i][0],
                           advice[i][1]);
    }
    if (json_is_object(json_object_get(object, "files")))
        return err_set(
            err, -EINVAL,
            "\"files\" must be a list, like [{\"path\": \"a.txt\", \"content\": \"text\"}]");
    return 0;
}

static int take_words(struct posted_run *order, const json_t *object, struct error *err)
{
    json_t *command = json_object_get(object, "command"), *args = json_object_get(object, "args");
    const char *code = json_get_text(object, "code", NULL),
               *script = json_get_text(object, "script", NULL);

    if (!!command + !!code + !!script != 1)
        return err_set(err, -EINVAL,
                       "give one of \"command\", a list of words; \"code\", the text of a Python "
                       "script; and \"script\", the path of one among \"files\"");
    if (command && args)
        return err_set(err, -EINVAL, "\"args\" are for a script; put a command's in \"command\"");
    if (script && !run_files_have(&order->files, script, false))
        return err_set(err, -EINVAL, "the \"script\" '%.200s' is not among \"files\"", script);
    if (command) {
        order->words = json_incref(command);
        return 0;
    }
    order->run.request.python = true;
    order->run.inputs.tree.script = code;
    script = script ?: PIPED_SCRIPT_NAME;
    order->words = json_pack("[s, s+]", "python3", *script == '-' ? "./" : "", script);
    json_array_extend(order->words, args);
    return fields_check_words(args, "args", err);
}

static const char **list_texts(const json_t *list)
{
    const char **texts = calloc(json_array_size(list) + 1, sizeof(*texts));

    for (size_t i = 0; texts && i < json_array_size(list); i++)
        texts[i] = json_text_at(list, i);
    return texts;
}

static int make_request(struct posted_run *order, json_t *env, struct error *err)
{
    struct run_request *request = &order->run.request;
    const char *name;
    json_t *value;
    int r = 0;

    order->variables = json_array();
    json_object_foreach (env, name, value)
        r |= json_array_append_new(order->variables,
                                   json_sprintf("%s=%s", name, json_string_value(value)));
    request->argv = list_texts(order->words);
    request->env = list_texts(order->variables);
    if (r < 0 || !request->argv || !request->env || !order->words)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

/* A misspelt path must not leave private data without its label. */
static int take_labels(struct posted_run *order, const json_t *object, const char *key,
                       struct error *err)
{
    const json_t *paths = json_object_get(object, key);
    bool are_private = str_equal(key, "private");

    int r = fields_check_words(paths, key, err);
    for (size_t i = 0; r == 0 && i < json_array_size(paths); i++) {
        const char *path = json_text_at(paths, i);
        if (!str_equal(path, "-") && !run_files_have(&order->files, path, true))
            return err_set(err, -EINVAL,
                           "\"%s\": '%.200s' is no file or folder of \"files\", nor - for stdin "
                           "and code",
                           key, path);
        /* From the claim on, so that the proxy can end TLS once the sandbox is sealed. */
        order->run.sandbox.labels |= are_private ? LABEL_PRIVATE : 0;
        r = inputs_label_source(&order->run.inputs, path, are_private, err);
    }
    return r;
}

static int take_inputs(struct posted_run *order, struct long_body *body, struct error *err)
{
    uint64_t disk_bytes = order->run.sandbox.limits.disk_bytes;

    int r = run_files_read(&order->files, body, err);
    if (r < 0)
        return r;
    if (body->files.size > disk_bytes)
        return err_set(err, -ERANGE, "the files do not fit the sandbox's \"disk\" of %s",
                       format_size(disk_bytes).text);
    order->run.stdin_fd = body->input.fd;
    r = take_labels(order, body->object, "trusted", err);
    if (r < 0)
        return r;
    return take_labels(order, body->object, "private", err);
}

static int take_results(struct posted_run *order, const json_t *object, struct error *err)
{
    struct run *run = &order->run;

    order->wants_artifacts = !json_is_false(json_object_get(object, "out"));
    order->wants_receipt = json_is_true(json_object_get(object, "receipt"));
    order->prompt = json_get_text(object, "prompt", NULL);
    if (run->task && order->prompt)
        return err_set(
            err, -EINVAL,
            "the task has its prompt already, which cannot change; leave out \"prompt\"");
    if (strlen(order->prompt ?: "") > PROMPT_MAX_BYTES)
        return err_set(err, -EFBIG, "\"prompt\" may have at most %s; give a longer one to a task",
                       format_size(PROMPT_MAX_BYTES).text);
    if (json_object_get(object, "version") && json_get_int(object, "version") != 1)
        return err_set(err, -EINVAL, "\"version\" must be 1");
    int r = fields_read_quantity(object, "max_artifacts", parse_count, &run->max_artifacts, err);
    if (r < 0)
        return r;
    if (run->max_artifacts > RUN_FILES_MAX)
        return err_set(err, -ERANGE, "\"max_artifacts\" may be at most %d; put them in an archive",
                       RUN_FILES_MAX);
    return 0;
}

int posted_run_read(struct posted_run *order, struct attached *attached,
                    const struct client *client, struct long_body *body, struct error *err)
{
    json_t *object = body->object;
    bool is_python = json_get_text(object, "code", NULL) || json_get_text(object, "script", NULL);
    struct run *run = &order->run;
    struct command_bounds bounds;

    int r = refuse_lookalikes(object, err);
    if (r < 0)
        return r;
    r = attached_settle(attached, client, object, is_python ? "python" : "base", err);
    if (r < 0)
        return r;
    r = command_fields_check(object, fields, &bounds, err);
    if (r < 0)
        return r;
    run->sandbox = attached->spec;
    run->task = *attached->record.task ? &attached->task : NULL;
    run->timeout_ms = bounds.timeout_ms;
    run->max_output = bounds.max_output;
    run->is_confined = true;
    r = take_inputs(order, body, err);
    if (r < 0)
        return r;
    r = take_words(order, object, err);
    if (r < 0)
        return r;
    r = make_request(order, attached->record.env, err);
    if (r < 0)
        return r;
    return take_results(order, object, err);
}
