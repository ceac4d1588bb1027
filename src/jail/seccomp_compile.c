/* The build step that turns the system call allowlists into C:
 *
 *     seccomp-compile OUTPUT.c
 *
 * Compiling takes milliseconds, too long to repeat for every sandbox.
 */
#include "jail/seccomp_rules.h"

#include <linux/filter.h>

static const struct filter_spec {
    const char *name;
    int (*allow)(scmp_filter_ctx filter);
    uint32_t otherwise;
} filters[] = {
    {"seccomp_container", allow_container, SCMP_ACT_ERRNO(ENOSYS)},
    {"seccomp_proxy", allow_proxy, SCMP_ACT_ERRNO(ENOSYS)},
    /* The C library tries clone3 and others, and does without them. */
    {"seccomp_monitor_starting", allow_monitor_starting, SCMP_ACT_ERRNO(ENOSYS)},
    {"seccomp_monitor_running", allow_monitor_running, SCMP_ACT_KILL_PROCESS},
};

int allow_by_name(scmp_filter_ctx filter, const char *names)
{
    AUTO_FREE char *copy = strdup(names);
    char *rest = copy;
    int r = copy ? 0 : -ENOMEM;

    for (const char *name; r == 0 && (name = strsep(&rest, " "));) {
        int number = seccomp_syscall_resolve_name(name);
        if (number == __NR_SCMP_ERROR) {
            fprintf(stderr, "libseccomp does not know %s\n", name);
            return -EINVAL;
        }
        if (number >= 0) /* otherwise this architecture has no such call */
            r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 0);
    }
    return r;
}

static int write_source(scmp_filter_ctx filter, const char *name, FILE *out)
{
    AUTO_FCLOSE FILE *program = tmpfile();
    struct sock_filter step;
    unsigned count = 0;

    if (!program || seccomp_export_bpf(filter, fileno(program)) < 0)
        return -1;
    rewind(program);
    fprintf(out, "\nstatic struct sock_filter %s_steps[] = {\n", name);
    for (; fread(&step, sizeof(step), 1, program) == 1; count++)
        fprintf(out, "    {%u, %u, %u, %uU},\n", step.code, step.jt, step.jf, step.k);
    fprintf(out, "};\nconst struct sock_fprog %s = {%u, %s_steps};\n", name, count, name);
    return count > 0 && fflush(out) == 0 ? 0 : -1;
}

static int compile(const struct filter_spec *spec, FILE *out)
{
    const uint32_t as_binary_tree = 2;
    scmp_filter_ctx filter = seccomp_init(spec->otherwise);

    int r = filter ? seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, as_binary_tree) : -1;
    if (r == 0)
        r = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    if (r == 0)
        r = spec->allow(filter);
    if (r == 0)
        r = write_source(filter, spec->name, out);
    seccomp_release(filter);
    return r;
}

int main(int argc, char **argv)
{
    AUTO_FCLOSE FILE *out = argc == 2 ? fopen(argv[1], "we") : NULL;
    int r = out && fputs("#include \"jail/seccomp.h\"\n", out) >= 0 ? 0 : -1;

    for (size_t i = 0; r == 0 && i < ARRAY_LEN(filters); i++)
        r = compile(&filters[i], out);
    if (r != 0)
        fprintf(stderr, "cannot compile the seccomp filters\n");
    return r == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
