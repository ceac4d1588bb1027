#include "build/dockerfile_instruction.h"

#include "build/dockerfile_mount.h"

#include <ctype.h>
#include <strings.h>

#define STAGE_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-_."
#define TEXT_MAX_BYTES 1000 /* of what people are shown */

struct reading {
    struct lines *lines;
    const char *type, *rest;
    json_t *step;
    json_t *documents; /* as the lines have them */
};

static void set(const struct reading *reading, const char *key, json_t *value)
{
    if (json_object_set_new(reading->step, key, value) < 0)
        lines_fault(reading->lines, "out of memory");
}

static void append(const struct reading *reading, const char *key, json_t *value)
{
    if (!json_object_get(reading->step, key))
        set(reading, key, json_array());
    if (json_array_append_new(json_object_get(reading->step, key), value) < 0)
        lines_fault(reading->lines, "out of memory");
}

/* For what Docker can do and Cloche cannot. That is a fault only in a stage that is needed. */
static void refuse(const struct reading *reading, const char *reason)
{
    const char *earlier = json_get_text(reading->step, "refusal", "");

    if (!strstr(earlier, reason))
        set(reading, "refusal",
            json_sprintf("%s%s%s", earlier, *earlier ? ". Also, " : "", reason));
}

static int check_syntax(const char *word, char escape, bool is_document, struct error *err)
{
    AUTO_BUFFER struct buffer ignored = {0};

    return dockerfile_expand(word, &(struct word_rules){NULL, escape, is_document}, &ignored, err);
}

static void check_word(const struct reading *reading, const char *word)
{
    struct error err;

    if (check_syntax(word, reading->lines->escape, false, &err) < 0)
        lines_fault(reading->lines, "%s %.80s: %s", reading->type, word, err.text);
}

static void add_word(const struct reading *reading, json_t *word)
{
    check_word(reading, json_string_value(word) ?: "");
    append(reading, "words", word);
}

/* A word in which only variables have a meaning. */
static json_t *quote_but_variables(const struct reading *reading, const char *text)
{
    AUTO_BUFFER struct buffer word = {0};

    for (; *text; text++) {
        buffer_put(&word, &reading->lines->escape,
                   strchr("\"'", *text) || *text == reading->lines->escape);
        buffer_put(&word, text, 1);
    }
    return json_string(buffer_text(&word));
}

static void take_word_flag(const struct reading *reading, const char *name, const char *value)
{
    check_word(reading, value);
    set(reading, name, json_string(value));
}

static void take_boolean(const struct reading *reading, const char *name, const char *value)
{
    if (strcasecmp(value, "true") != 0 && strcasecmp(value, "false") != 0)
        lines_fault(reading->lines, "--%s is true or false, not '%.40s'", name, value);
    set(reading, name, json_boolean(strcasecmp(value, "true") == 0));
}

static void take_from(const struct reading *reading, const char *name, const char *value)
{
    if (strchr(value, '$'))
        lines_fault(reading->lines,
                    "--from takes no variable; make a stage of it with FROM ... AS");
    else if (*value) {
        set(reading, name, json_string(value));
        append(reading, "sources", json_string(value));
    }
}

static void take_exclude(const struct reading *reading, const char *name, const char *value)
{
    json_t *word = quote_but_variables(reading, value);

    check_word(reading, json_string_value(word) ?: "");
    append(reading, name, word);
}

static void take_mount(const struct reading *reading, const char *name, const char *value)
{
    const struct word_rules rules = {NULL, reading->lines->escape, false};
    json_auto_t *mount = json_object();
    struct error err;

    int r = dockerfile_read_mount(value, &rules, mount, &err);
    if (r == -ENOTSUP)
        refuse(reading, err.text);
    else if (r < 0)
        lines_fault(reading->lines, "%s", err.text);
    else if (json_object_get(mount, "from"))
        append(reading, "sources", json_incref(json_object_get(mount, "from")));
    append(reading, name, json_string(value));
}

static void take_network(const struct reading *reading, const char *name, const char *value)
{
    if (str_equal(value, "none"))
        set(reading, name, json_string(value));
    else if (str_equal(value, "host"))
        refuse(reading, "--network=host is not supported, since a step has a sandbox's network; "
                        "name its hosts with --allow");
    else if (!str_equal(value, "default"))
        lines_fault(reading->lines, "--network is default, none or host, not '%.40s'", value);
}

static void take_security(const struct reading *reading, const char *name, const char *value)
{
    if (str_equal(value, "insecure"))
        refuse(reading, "--security=insecure is not supported, since every step has a sandbox");
    else if (!str_equal(value, "sandbox"))
        lines_fault(reading->lines, "--%s is sandbox or insecure, not '%.40s'", name, value);
}

static void take_device(const struct reading *reading, const char *name, const char *value)
{
    (void)name, (void)value;
    refuse(reading, "--device is not supported, since a sandbox has none of the host's devices");
}

static void take_reset(const struct reading *reading, const char *name, const char *value)
{
    static const char *const fields[] = {"cmd",         "entrypoint", "env",     "expose",
                                         "healthcheck", "label",      "onbuild", "shell",
                                         "stopsignal",  "user",       "volume",  "workdir"};

    for (bool is_last = false; !is_last;) {
        size_t len = strcspn(value, ","), found = 0;
        for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
            bool is_all = len == strlen("all") && str_starts(value, "all");
            if (is_all || (len == strlen(fields[i]) && str_starts(value, fields[i]))) {
                append(reading, name, json_string(fields[i]));
                found++;
            }
        }
        if (!found)
            lines_fault(reading->lines, "--reset has no field '%.*s'", (int)MIN(len, 40), value);
        is_last = !value[len];
        value += len + 1;
    }
}

static const struct flag {
    const char *name, *types[3];
    void (*take)(const struct reading *reading, const char *name, const char *value);
    bool repeats;
} flags[] = {
    {"platform", {"FROM"}, take_word_flag, false},
    {"reset", {"FROM"}, take_reset, true},
    {"mount", {"RUN"}, take_mount, true},
    {"network", {"RUN"}, take_network, false},
    {"security", {"RUN"}, take_security, false},
    {"device", {"RUN"}, take_device, true},
    {"from", {"COPY"}, take_from, false},
    {"chown", {"COPY", "ADD"}, take_word_flag, false},
    {"chmod", {"COPY", "ADD"}, take_word_flag, false},
    {"link", {"COPY", "ADD"}, take_boolean, false},
    {"exclude", {"COPY", "ADD"}, take_exclude, true},
    {"parents", {"COPY"}, take_boolean, false},
    {"checksum", {"ADD"}, take_word_flag, false},
    {"keep-git-dir", {"ADD"}, take_boolean, false},
    {"unpack", {"ADD"}, take_boolean, false},
    {"unset", {"ENV", "LABEL", "VOLUME"}, take_boolean, false},
    {"interval", {"HEALTHCHECK"}, NULL, false},
    {"timeout", {"HEALTHCHECK"}, NULL, false},
    {"start-period", {"HEALTHCHECK"}, NULL, false},
    {"start-interval", {"HEALTHCHECK"}, NULL, false},
    {"retries", {"HEALTHCHECK"}, NULL, false},
};

static const struct flag *find_flag(const char *type, const char *name)
{
    for (const struct flag *flag = flags; flag < flags + ARRAY_LEN(flags); flag++) {
        for (size_t i = 0; i < ARRAY_LEN(flag->types) && flag->types[i]; i++) {
            if (str_equal(flag->name, name) && str_equal(flag->types[i], type))
                return flag;
        }
    }
    return NULL;
}

/* A flag loses its quotes and escapes before its variables are looked at. */
static const char *unquote_flag(const char *next, char escape, struct buffer *out)
{
    for (char quote = 0; *next && (quote || !strchr(DOCKERFILE_BLANKS, *next)); next++) {
        if (*next == quote || (!quote && strchr("\"'", *next))) {
            quote = (char)(quote ? 0 : *next);
            continue;
        }
        next += *next == escape && next[1];
        buffer_put(out, next, 1);
    }
    return dockerfile_skip_blanks(next);
}

static void take_flags(struct reading *reading)
{
    bool seen[ARRAY_LEN(flags)] = {false};

    while (str_starts(reading->rest, "--")) {
        AUTO_BUFFER struct buffer text = {0};
        reading->rest = unquote_flag(reading->rest + 2, reading->lines->escape, &text);
        char *value = buffer_text(&text);
        if (!value || !*value) /* "--" ends the flags */
            return;
        const char *name = strsep(&value, "=");
        const struct flag *flag = find_flag(reading->type, name);
        if (!flag) {
            lines_fault(reading->lines, "%s has no flag --%.40s", reading->type, name);
            continue;
        }
        if (seen[flag - flags] && !flag->repeats)
            lines_fault(reading->lines, "--%s is given twice", name);
        else if (!value && flag->take != take_boolean)
            lines_fault(reading->lines, "write --%s=VALUE", name);
        else if (flag->take)
            flag->take(reading, name, value ?: "true");
        seen[flag - flags] = true;
    }
}

/* The form ["a", "b"], or NULL. What is not JSON is the other form, as it is to Docker. */
static json_t *as_list(const struct reading *reading)
{
    json_t *list = *reading->rest == '[' ? json_loads(reading->rest, 0, NULL) : NULL;

    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!json_is_string(json_array_get(list, i))) {
            lines_fault(reading->lines, "%s's list may hold only strings", reading->type);
            json_array_set_new(list, i, json_string(""));
        }
    }
    return list;
}

static size_t word_count(const struct reading *reading)
{
    return json_array_size(json_object_get(reading->step, "words"));
}

static const char *word_of(const struct reading *reading, size_t index)
{
    return json_text_at(json_object_get(reading->step, "words"), index);
}

/* All but the markers of here-documents. */
static void read_words(struct reading *reading)
{
    size_t documents_passed = 0;

    for (const char *next = reading->rest; *next; next = dockerfile_skip_blanks(next)) {
        const json_t *document = json_array_get(reading->documents, documents_passed);
        const char *start = next;
        if (document && json_get_int(document, "start") == start - reading->rest) {
            next = reading->rest + json_get_int(document, "end");
            documents_passed++;
            continue;
        }
        next = dockerfile_end_of_word(start, reading->lines->escape);
        add_word(reading, json_stringn(start, (size_t)(next - start)));
    }
}

static void read_whole(struct reading *reading)
{
    add_word(reading, json_string(reading->rest));
}

static void read_one_word(struct reading *reading)
{
    read_words(reading);
    if (word_count(reading) > 1)
        lines_fault(reading->lines, "%s has too many arguments", reading->type);
}

static void read_list_or_words(struct reading *reading)
{
    json_auto_t *list = as_list(reading);
    struct error ignored;
    json_t *item;
    size_t index;

    if (!list)
        read_words(reading);
    /* Docker reads quotes within these strings too. One that has no partner is part of a name. */
    json_array_foreach (list, index, item) {
        const char *text = json_string_value(item) ?: "";
        add_word(reading, check_syntax(text, reading->lines->escape, false, &ignored) == 0
                              ? json_incref(item)
                              : quote_but_variables(reading, text));
    }
}

static void read_from(struct reading *reading)
{
    read_words(reading);
    if (word_count(reading) == 1)
        return;
    if (word_count(reading) != 3 || strcasecmp(word_of(reading, 1), "as") != 0) {
        lines_fault(reading->lines, "write FROM IMAGE, or FROM IMAGE AS NAME");
        return;
    }
    AUTO_FREE char *name = strdup(word_of(reading, 2));
    for (char *next = name; next && *next; next++)
        *next = (char)tolower((unsigned char)*next);
    if (name && (!islower((unsigned char)*name) || name[strspn(name, STAGE_NAME_CHARACTERS)]))
        lines_fault(reading->lines,
                    "a stage's name begins with a letter, and has only letters, digits, '-', '_' "
                    "and '.'");
    set(reading, "name", json_string(name));
}

static void read_arg(struct reading *reading)
{
    read_words(reading);
    for (size_t i = 0; i < word_count(reading); i++) {
        const char *word = word_of(reading, i);
        if (*word == '=' || strcspn(word, DOCKERFILE_SPECIALS) < strcspn(word, "="))
            lines_fault(reading->lines, "write ARG NAME or ARG NAME=VALUE, not '%.80s'", word);
    }
}

static void read_pairs(struct reading *reading)
{
    const char *rest = reading->rest, *end = dockerfile_end_of_word(rest, reading->lines->escape);
    bool unsets = json_is_true(json_object_get(reading->step, "unset"));

    if (!unsets && *end && !memchr(rest, '=', (size_t)(end - rest))) /* NAME all the rest */
        add_word(reading,
                 json_sprintf("%.*s=%s", (int)(end - rest), rest, dockerfile_skip_blanks(end)));
    else
        read_words(reading);
    for (size_t i = 0; i < word_count(reading); i++) {
        const char *word = word_of(reading, i);
        if (unsets ? !strchr(word, '=') : strchr(word, '=') && *word != '=')
            continue;
        lines_fault(reading->lines, "write %s %s", reading->type,
                    unsets ? "--unset NAME, with no value"
                           : "NAME=VALUE, with quotes around a value that has spaces");
        break;
    }
}

static void add_document(const struct reading *reading, const json_t *document, bool expands)
{
    const char *name = json_get_text(document, "name", "");
    const char *text = json_get_text(document, "text", "");
    struct error err;

    if (!dockerfile_is_file_name(name))
        lines_fault(reading->lines, "a here-document cannot be called '%.80s'", name);
    if (expands && check_syntax(text, '\\', true, &err) < 0)
        lines_fault(reading->lines, "in the here-document: %s; <<'%.80s' keeps its text as it is",
                    err.text, name);
    append(reading, "documents",
           json_pack("{s:s, s:s, s:b}", "name", name, "text", text, "expands", expands));
}

/* Only the form that is not JSON has here-documents. */
static void take_documents(const struct reading *reading)
{
    json_auto_t *list = *reading->rest == '[' ? json_loads(reading->rest, 0, NULL) : NULL;

    if (!list)
        lines_take_documents(reading->lines, reading->rest, reading->documents);
}

/* Those that have no variable in their first letters. */
static void check_sources(const struct reading *reading)
{
    bool is_add = str_equal(reading->type, "ADD");

    for (size_t i = 0; i + 1 < word_count(reading); i++) {
        const char *source = word_of(reading, i) + strspn(word_of(reading, i), "\"'");
        bool is_remote = dockerfile_is_address(source);
        if (is_add && (str_starts(source, "git@") || str_starts(source, "ssh://")))
            refuse(reading, "ADD cannot use SSH, since no key enters a sandbox; use HTTPS");
        else if (is_remote && !is_add)
            lines_fault(reading->lines, "COPY takes no URL; use ADD");
        else if (json_object_get(reading->step, "checksum") &&
                 (word_count(reading) > 2 || (!is_remote && !strchr(source, '$')))) {
            lines_fault(reading->lines, "--checksum is for one source, which must be a URL");
            return;
        }
    }
}

static void read_copy(struct reading *reading)
{
    const json_t *document = NULL;

    take_documents(reading);
    read_list_or_words(reading);
    check_sources(reading);
    for (size_t i = 0; i < json_array_size(reading->documents); i++) {
        document = json_array_get(reading->documents, i);
        add_document(reading, document, json_is_true(json_object_get(document, "expands")));
    }
    if (document && !reading->rest[json_get_int(document, "end")])
        lines_fault(reading->lines, "%s needs a destination after its here-document",
                    reading->type);
    else if (word_count(reading) < (document ? 1U : 2U))
        lines_fault(reading->lines, "%s needs a source and a destination", reading->type);
}

/* The rest of the line, and after it the here-documents as they were written. */
static json_t *with_documents(const struct reading *reading, const char *start)
{
    AUTO_BUFFER struct buffer text = {0};

    buffer_printf(&text, "%s%s", start, reading->rest);
    for (size_t i = 0; i < json_array_size(reading->documents); i++)
        buffer_printf(&text, "%s", json_get_text(json_array_get(reading->documents, i), "raw", ""));
    return json_string(buffer_text(&text));
}

static void read_command(struct reading *reading)
{
    json_t *list = as_list(reading);

    set(reading, list ? "argv" : "command", list ?: with_documents(reading, ""));
}

static void read_run(struct reading *reading)
{
    take_documents(reading);
    const json_t *document = json_array_get(reading->documents, 0);
    const char *text = json_get_text(document, "text", "");
    bool is_alone = document && json_get_int(document, "start") == 0 &&
                    !reading->rest[json_get_int(document, "end")];

    if (is_alone && str_starts(text, "#!"))
        add_document(reading, document, false);
    else if (is_alone)
        set(reading, "command", json_string(text));
    else
        read_command(reading);
    const json_t *argv = json_object_get(reading->step, "argv");
    if (argv && json_array_size(argv) == 0)
        lines_fault(reading->lines, "RUN needs a command");
}

static void read_shell(struct reading *reading)
{
    read_command(reading);
    if (json_array_size(json_object_get(reading->step, "argv")) == 0)
        lines_fault(reading->lines, "write SHELL as a list, like [\"/bin/bash\", \"-c\"]");
}

/* Moves past the next word if it is `keyword`, in any case. */
static bool take_keyword(struct reading *reading, const char *keyword)
{
    size_t len = strcspn(reading->rest, DOCKERFILE_BLANKS);

    if (len != strlen(keyword) || strncasecmp(reading->rest, keyword, len) != 0)
        return false;
    reading->rest = dockerfile_skip_blanks(reading->rest + len);
    return true;
}

static void read_healthcheck(struct reading *reading)
{
    bool has_command = take_keyword(reading, "CMD");

    if (has_command && *reading->rest)
        read_command(reading);
    else if (has_command || !take_keyword(reading, "NONE") || *reading->rest)
        lines_fault(reading->lines, "write HEALTHCHECK CMD COMMAND, or HEALTHCHECK NONE");
}

static void read_instruction(struct reading *reading, bool is_trigger);

static void read_onbuild(struct reading *reading)
{
    json_auto_t *step = json_object();
    struct reading trigger = *reading;

    trigger.step = step;
    read_instruction(&trigger, true);
    set(reading, "command",
        with_documents(reading, reading->lines->escape == '`' ? "# escape=`\n" : ""));
}

static void read_instruction(struct reading *reading, bool is_trigger)
{
    static const struct instruction {
        const char *type;
        void (*read)(struct reading *reading);
        bool can_be_trigger;
    } instructions[] = {
        {"ADD", read_copy, true},
        {"ARG", read_arg, true},
        {"CMD", read_command, true},
        {"COPY", read_copy, true},
        {"ENTRYPOINT", read_command, true},
        {"ENV", read_pairs, true},
        {"EXPOSE", read_words, true},
        {"FROM", read_from, false},
        {"HEALTHCHECK", read_healthcheck, true},
        {"LABEL", read_pairs, true},
        {"MAINTAINER", NULL, false},
        {"ONBUILD", read_onbuild, false},
        {"RUN", read_run, true},
        {"SHELL", read_shell, true},
        {"STOPSIGNAL", read_one_word, true},
        {"USER", read_one_word, true},
        {"VOLUME", read_list_or_words, true},
        {"WORKDIR", read_whole, true},
        {0},
    };
    const struct instruction *instruction = instructions;

    while (instruction->type && !take_keyword(reading, instruction->type))
        instruction++;
    if (!instruction->type) {
        lines_fault(reading->lines, "there is no instruction '%.*s'",
                    (int)MIN(strcspn(reading->rest, DOCKERFILE_BLANKS), 40), reading->rest);
        return;
    }
    reading->type = instruction->type;
    if (is_trigger && !instruction->can_be_trigger) {
        lines_fault(reading->lines, "%s cannot follow ONBUILD", reading->type);
        return;
    }
    set(reading, "type", json_string(reading->type));
    take_flags(reading);
    if (!*reading->rest && instruction->read != read_command)
        lines_fault(reading->lines, "%s has too few arguments", reading->type);
    else if (instruction->read)
        instruction->read(reading);
}

void dockerfile_read_instruction(struct lines *lines, const char *text, bool is_trigger,
                                 json_t *step)
{
    json_auto_t *documents = json_array();
    struct reading reading = {lines, "", text, step, documents};
    AUTO_FREE char *shown = strndup(text, TEXT_MAX_BYTES);

    set(&reading, "text", json_text(shown ?: ""));
    set(&reading, "line", json_integer(lines->first));
    if (lines->escape == '`')
        set(&reading, "backtick", json_true());
    read_instruction(&reading, is_trigger);
}
