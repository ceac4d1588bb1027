#include "cli/args.h"

static void print_help(const struct usage *usage)
{
    printf("%s\nOptions:\n", usage->synopsis);
    for (const struct option_spec *option = usage->options; option->name; option++) {
        char left[64];
        snprintf(left, sizeof(left), "%s %s", option->name, option->value ? option->value : "");
        printf("  %-23s %s\n", left, option->help);
    }
    if (usage->notes)
        printf("\n%s", usage->notes);
}

int args_next(struct args *args, const struct usage *usage, const char **ret_value,
              struct error *err)
{
    const char *word = *args->rest;

    if (!word || word[0] != '-' || word[1] == '\0')
        return ARGS_END;
    args->rest++;
    if (str_equal(word, "--"))
        return ARGS_END;
    if (str_equal(word, "--help") || str_equal(word, "-h")) {
        print_help(usage);
        exit(EXIT_SUCCESS);
    }

    size_t len = strcspn(word, "=");
    for (const struct option_spec *option = usage->options; option->name; option++) {
        if (strlen(option->name) != len || strncmp(option->name, word, len) != 0)
            continue;
        if (!option->value && word[len])
            return err_set(err, -EINVAL, "%s takes no value", option->name);
        if (option->value && !word[len] && (!*args->rest || str_equal(*args->rest, "--")))
            return err_set(err, -EINVAL, "%s needs a value: %s %s", word, word, option->value);
        *ret_value = !option->value ? "" : word[len] ? word + len + 1 : *args->rest++;
        return (int)(option - usage->options);
    }
    return err_set(err, -EINVAL, "there is no option %.*s; see 'cloche %s --help'", (int)len, word,
                   args->command);
}

int args_read(struct args *args, const struct usage *usage, const char **values, size_t least,
              size_t most, struct error *err)
{
    char **words = args->rest;
    const char *value = NULL;
    size_t count = 0;

    for (size_t i = 0; usage->options[i].name; i++)
        values[i] = NULL;
    while (*args->rest) {
        int option = args_next(args, usage, &value, err);
        if (option < 0)
            return option;
        bool is_pair = option != ARGS_END && args->pairs &&
                       str_equal(usage->options[option].value ?: "", "K=V");
        int r = is_pair ? args_add_pair(args->pairs, value, err) : 0;
        if (r < 0)
            return err_wrap(err, r, "%s", usage->options[option].name);
        if (option != ARGS_END)
            values[option] = value;
        else if (*args->rest && count == most)
            return args_finish(args, err);
        else if (*args->rest)
            words[count++] = *args->rest++;
    }
    words[count] = NULL;
    args->rest = words;
    return count < least ? err_set(err, -EINVAL, "something is missing; see 'cloche %s --help'",
                                   args->command)
                         : 0;
}

int args_add_pair(json_t *object, const char *text, struct error *err)
{
    const char *equals = strchr(text, '=');

    if (!equals || equals == text ||
        json_object_setn_new(object, text, (size_t)(equals - text), json_string(equals + 1)) < 0)
        return err_set(err, -EINVAL, "write NAME=VALUE, as UTF-8 text");
    return 0;
}

int args_finish(const struct args *args, struct error *err)
{
    if (*args->rest)
        return err_set(err, -EINVAL, "'%s' is not expected here; see 'cloche %s --help'",
                       *args->rest, args->command);
    return 0;
}
