#include "cli/help.h"

#include <assert.h>

#define LINE_COLUMNS 80
#define OPTION_HELP_COLUMN 27

/* Prints the words up to the next line break. The cursor is at `indent` already. */
static void print_wrapped(FILE *to, const char *text, int indent)
{
    int column = indent;

    while (*text && *text != '\n') {
        int len = (int)strcspn(text, " \n");
        if (column > indent && column + 1 + len > LINE_COLUMNS) {
            fprintf(to, "\n%*s", indent, "");
            column = indent;
        }
        column += fprintf(to, "%s%.*s", column > indent ? " " : "", len, text);
        text += len;
        text += strspn(text, " ");
    }
    fputc('\n', to);
}

void help_print_text(FILE *to, const char *text)
{
    while (*text) {
        int len = (int)strcspn(text, "\n");
        if (*text == ' ')
            fprintf(to, "%.*s\n", len, text);
        else
            print_wrapped(to, text, 0);
        text += len + (text[len] == '\n');
    }
}

void help_print_command(FILE *to, const char *name, const char *summary)
{
    fprintf(to, "  %-9s  %s\n", name, summary);
}

static void print_options(const struct usage *usage)
{
    const char *heading = "\nOptions:\n";

    for (size_t i = 0; usage->options && usage->options[i].name; i++) {
        const struct option_spec *option = &usage->options[i];
        char left[64];

        if (usage->omitted & OPTION_BIT(i))
            continue;
        snprintf(left, sizeof(left), "%s %s", option->name, option->value ?: "");
        printf("%s  %-*s ", heading, OPTION_HELP_COLUMN - 3, left);
        print_wrapped(stdout, option->help, OPTION_HELP_COLUMN);
        heading = "";
    }
}

static void print_subcommands(const struct subcommand *subcommands)
{
    const char *first = subcommands->name;

    assert(first);
    puts("\nSubcommands:");
    for (const struct subcommand *each = subcommands; each->name; each++)
        help_print_command(stdout, strchr(each->name, ' ') + 1, each->summary);
    printf("\nRun 'cloche %.*s SUBCOMMAND --help' to see a subcommand's options.\n",
           (int)strcspn(first, " "), first);
}

void help_print(const struct usage *usage)
{
    printf("%s\n", usage->synopsis);
    help_print_text(stdout, usage->about);
    if (usage->subcommands)
        print_subcommands(usage->subcommands);
    else
        print_options(usage);
    if (usage->notes) {
        putchar('\n');
        help_print_text(stdout, usage->notes);
    }
    printf("\nExample:\n%s", usage->example);
}
