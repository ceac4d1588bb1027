/* The build step that turns the system call allowlists into C:
 *
 *     seccomp-compile OUTPUT.c
 *
 * Compiling takes milliseconds, too long to repeat for every sandbox.
 */
#include "jail/seccomp_rules.h"

#include <assert.h>
#include <linux/filter.h>

#define MAX_FILTERS 32
#define API_LEVEL 3 /* the first with SCMP_ACT_KILL_PROCESS */

static struct filter_spec {
    const char *name;
    uint32_t otherwise;
    int (*allow)(scmp_filter_ctx filter);
} filters[MAX_FILTERS];
static size_t filter_count;

void filter_register(const char *name, uint32_t otherwise, int (*allow)(scmp_filter_ctx filter))
{
    assert(filter_count < MAX_FILTERS);
    filters[filter_count++] = (struct filter_spec){name, otherwise, allow};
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

    /* Or libseccomp would ask the kernel of the machine that builds, which may be emulated. */
    if (r == 0)
        r = seccomp_api_set(API_LEVEL);
    for (size_t i = 0; r == 0 && i < filter_count; i++)
        r = compile(&filters[i], out);
    if (r != 0)
        fprintf(stderr, "cannot compile the seccomp filters\n");
    return r == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
