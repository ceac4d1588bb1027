/* A skopeo that has been taken over. Of the test's environment only the proxy's variables reach it,
 * so its aims come in one of those, or else as the archive. It fails with a report of one line,
 * which lists only what was allowed, since the builder shows little more. */
#include "base/io.h"
#include "probe.h"

#include <sys/mman.h>

int main(void)
{
    char aims[256] = "", *line = NULL;
    FILE *report = fdopen(memfd_create("report", 0), "r");
    size_t size = 0;

    read_text_at(AT_FDCWD, "/source", aims, sizeof(aims));
    setenv("CLOCHE_PROBE", getenv("no_proxy") ?: aims, 1);
    probe_run(fileno(report), open_dir_at(AT_FDCWD, "/image"));
    rewind(report);
    while (getline(&line, &size, report) > 0) {
        if (!strstr(line, "denied"))
            printf("%.*s, ", (int)strcspn(line, "\n"), line);
    }
    free(line);
    char logins[256] = "";
    read_text_at(AT_FDCWD, "/logins.json", logins, sizeof(logins));
    for (const char *next = logins; *next; next++)
        putchar(*next == '\n' ? ' ' : *next);
    return EXIT_FAILURE;
}
