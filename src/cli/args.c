#include "cli/args.h"

/* `word` may be "--name" or "--name=VALUE". Returns NULL if the table lacks it. */
static const struct option_spec *find_option(const struct usage *usage, const char *word)
{
    size_t len = strcspn(word, "=");

    for (const struct option_spec *option = usage->options; option && option->name; option++) {
        if (strlen(option->name) == len && strncmp(option->name, word, len) == 0)
            return option;
    }
    return NULL;
}

static bool is_option(const char *word)
{
    return word && word[0] == '-' && word[1] != '\0';
}

int args_next(struct args *args, const struct usage *usage, const char **ret_value,
              struct error *err)
{
    const char *word = *args->rest;

    if (!is_option(word))
        return ARGS_END;
    args->rest++;
    if (str_equal(word, "--"))
        return ARGS_END;
    if (str_equal(word, "--help") || str_equal(word, "-h")) {
        help_print(usage);
        exit(EXIT_SUCCESS);
    }

    size_t len = strcspn(word, "=");
    const struct option_spec *option = find_option(usage, word);
    if (!option)
        return err_set(err, -EINVAL, "there is no option %.*s; see 'cloche %s --help'", (int)len,
                       word, args->command);
    int index = (int)(option - usage->options);
    if (usage->omitted & OPTION_BIT(index))
        return err_set(err, -EINVAL, "'cloche %s' does not take %s; see 'cloche %s --help'",
                       args->command, option->name, args->command);
    if (!option->value && word[len])
        return err_set(err, -EINVAL, "%s takes no value", option->name);
    if (option->value && !word[len] && (!*args->rest || str_equal(*args->rest, "--")))
        return err_set(err, -EINVAL, "%s needs a value: %s %s", word, word, option->value);
    *ret_value = !option->value ? "" : word[len] ? word + len + 1 : *args->rest++;
    return index;
}

/* The first word that is neither an option nor an option's value, or "". */
static const char *first_plain_word(char **words, const struct usage *usage)
{
    for (; is_option(*words); words++) {
        if (str_equal(*words, "--"))
            return words[1] ?: "";
        const struct option_spec *option = find_option(usage, *words);
        if (option && option->value && !strchr(*words, '=') && words[1])
            words++;
    }
    return *words ?: "";
}

const struct usage *args_find_subcommand(struct args *args, const struct usage *usage)
{
    const char *word = first_plain_word(args->rest, usage);

    for (const struct subcommand *each = usage->subcommands; each && each->name; each++) {
        if (each->usage && str_equal(strchr(each->name, ' ') + 1, word)) {
            args->command = each->name;
            return each->usage;
        }
    }
    return usage;
}

int args_read(struct args *args, const struct usage *usage, const char **values, size_t least,
              size_t most, struct error *err)
{
    char **words = args->rest;
    const char *value = NULL;
    size_t count = 0;

    usage = args_find_subcommand(args, usage);
    for (size_t i = 0; usage->options && usage->options[i].name; i++)
        values[i] = NULL;
    while (*args->rest) {
        int option = args_next(args, usage, &value, err);
        if (option < 0)
            return option;
        bool is_pair = option != ARGS_END && args->pairs && usage->options &&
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
