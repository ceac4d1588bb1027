/* A tier counts as working only when a command has really run on it. */
#include "base/cache.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/remote_doctor.h"
#include "client/remote_server.h"
#include "jail/outer_container.h"
#include "jail/privilege.h"
#include "run/choice.h"
#include "run/self_test.h"
#include "template/store.h"
#include "tiers/kvm_host.h"

#include <linux/magic.h>
#include <sys/vfs.h>

static const struct option_spec specs[] = {
    {"--json", NULL, "Print the findings as one JSON object."},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche doctor [options]\n",
    .about = "Checks this host by running a command on each isolation tier. It shows which tiers "
             "work, why the others do not, and how to fix them. If $CLOCHE_URL is set, it checks "
             "that server and the key in $CLOCHE_KEY instead.\n",
    .options = specs,
    .notes = HELP_TIER
    "\n\n"
    "The exit status is 0 if the tier that auto chooses works, and 1 if it does not.\n",
    .example = "  cloche doctor\n",
};

#define TEMPLATE "base"
#define KVM_FOR_HOST                                                                         \
    "Only microVMs need it. To have them, enable virtualization in the host's firmware, or " \
    "nested virtualization if it is a virtual machine."
#define KVM_FOR_CONTAINER "Only microVMs need it. If the host has it, add --device /dev/kvm."

static void add_text(json_t *object, const char *key, const char *text)
{
    if (*text)
        json_set_bytes(object, key, text, strlen(text));
}

static int try_tier(const struct home *home, const char *name, struct choice *choice,
                    struct runtime *runtime, struct error *err)
{
    int r = choose_tier(home, name, TEMPLATE, choice, err);
    if (r < 0)
        return r;
    r = tier_require(choice->tier, home, runtime, err);
    if (r < 0)
        return r;
    return self_test_run(home, choice->tier, TEMPLATE, err);
}

static json_t *examine_tier(const struct home *home, const char *name)
{
    struct runtime runtime = {0};
    struct choice choice;
    struct error err;

    int r = try_tier(home, name, &choice, &runtime, &err);
    json_t *entry = json_pack("{s:s, s:b}", "name", name, "available", r == 0);
    add_text(entry, "engine", choice.tier ? choice.tier->engine : "");
    add_text(entry, "summary", choice.tier ? choice.tier->summary : "");
    add_text(entry, "version", runtime.version);
    add_text(entry, "warning", *choice.notice.text ? choice.notice.text : runtime.warning);
    add_text(entry, "problem", r < 0 ? err.text : "");
    return entry;
}

static json_t *examine_kvm(const struct home *home)
{
    struct error err;

    int r = kvm_host_check(home, &err);
    json_t *entry = json_pack("{s:s}", "state", kvm_host_state(r));
    add_text(entry, "warning", r < 0 ? "" : kvm_host_warning());
    add_text(entry, "problem", r < 0 ? err.text : "");
    if (r == -ENODEV)
        add_text(entry, "advice", outer_container_is_present() ? KVM_FOR_CONTAINER : KVM_FOR_HOST);
    return entry;
}

/* Returns NULL outside a container. */
static json_t *examine_container(const struct home *home)
{
    struct error lacks[OUTER_CONTAINER_MAX_LACKS];
    struct statfs system;

    if (!outer_container_is_present())
        return NULL;
    json_t *list = json_array();
    for (size_t i = 0, count = outer_container_settle(lacks); i < count; i++)
        json_array_append_new(list, json_text(lacks[i].text));
    if (fstatfs(home->fd, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC)
        json_array_append_new(list, json_text("a volume for the state folder, which would be lost "
                                              "with the container; add --volume"));
    return json_pack("{s:o}", "lacks", list);
}

static void print_row(const char *label, const json_t *text)
{
    AUTO_BUFFER struct buffer inert = {0};

    if (!text)
        return;
    text_escape(&inert, json_string_value(text), json_string_length(text), TEXT_ONE_LINE);
    buffer_put(&inert, "", 1);
    printf("%-14s %s\n", label, inert.failed ? "" : (const char *)inert.data);
}

static void print_container(const json_t *container)
{
    const json_t *lacks = json_object_get(container, "lacks");

    if (!container)
        return;
    printf("%-14s Cloche is inside one%s\n", "Container",
           json_array_size(lacks) ? "" : ", which has all that it needs");
    for (size_t i = 0; i < json_array_size(lacks); i++)
        print_row("  it lacks", json_array_get(lacks, i));
}

static void print_findings(const json_t *findings)
{
    const json_t *names = json_object_get(findings, "templates");
    const json_t *entries = json_object_get(findings, "tiers");
    json_int_t landlock = json_integer_value(json_object_get(findings, "landlock"));

    print_row("State folder", json_object_get(findings, "home"));
    printf("%-14s", "Templates");
    for (size_t i = 0; i < json_array_size(names); i++)
        printf(" %s", json_string_value(json_array_get(names, i)));
    puts(json_array_size(names) ? "" : " none; run 'cloche template build'");
    print_container(json_object_get(findings, "container"));
    printf("%-14s version %lld\n", "cgroups",
           json_integer_value(json_object_get(findings, "cgroup")));
    if (landlock > 0)
        printf("%-14s version %lld\n", "Landlock", landlock);
    else
        printf("%-14s absent, so only ids, roots and seccomp confine Cloche's own processes\n",
               "Landlock");
    print_row("KVM", json_object_get(json_object_get(findings, "kvm"), "state"));
    print_row("  warning", json_object_get(json_object_get(findings, "kvm"), "warning"));
    print_row("  problem", json_object_get(json_object_get(findings, "kvm"), "problem"));
    print_row("  advice", json_object_get(json_object_get(findings, "kvm"), "advice"));
    print_row("Default tier", json_object_get(findings, "auto"));
    print_row("  notice", json_object_get(findings, "notice"));

    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        printf("\n%-14s %s\n", json_string_value(json_object_get(entry, "name")),
               json_is_true(json_object_get(entry, "available")) ? "works" : "does not work");
        print_row("  engine", json_object_get(entry, "engine"));
        print_row("  boundary", json_object_get(entry, "summary"));
        print_row("  version", json_object_get(entry, "version"));
        print_row("  warning", json_object_get(entry, "warning"));
        print_row("  problem", json_object_get(entry, "problem"));
    }
}

static int cgroup_version(void)
{
    AUTO(cgroup_host_close) struct cgroup_host host;
    struct error ignored; /* a tier's own trial reports it */

    cgroup_host_open(&host, &ignored);
    return host.v2 ? 2 : 1;
}

int command_doctor(struct args *args, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    json_auto_t *names = json_array();
    json_auto_t *entries = json_array();
    struct choice usual;
    const char *json;
    bool ok = false;

    int r = args_read(args, &usage, &json, 0, 0, err);
    if (r < 0)
        return r;
    if (remote_is_on())
        return remote_doctor(json != NULL, err);
    r = home_open(&home, err);
    if (r < 0)
        return r;
    r = template_list(&home, names, err);
    if (r < 0)
        return r;
    cache_clear(&home); /* the user may have just put something right */
    r = choose_tier(&home, "auto", TEMPLATE, &usual, err);
    if (r < 0)
        return r;

    for (const struct tier *const *tier = tiers; *tier; tier++) {
        const char *name = (*tier)->name;
        if (tier > tiers && str_equal(name, tier[-1]->name))
            continue; /* another engine of the same */
        json_t *entry = examine_tier(&home, name);
        ok |=
            str_equal(name, usual.tier->name) && json_is_true(json_object_get(entry, "available"));
        json_array_append_new(entries, entry);
    }

    json_auto_t *findings =
        json_pack("{s:b, s:s, s:o, s:O, s:O, s:i, s:i}", "ok", ok, "auto", usual.tier->name, "kvm",
                  examine_kvm(&home), "tiers", entries, "templates", names, "cgroup",
                  cgroup_version(), "landlock", privilege_landlock_version());
    add_text(findings, "notice", usual.notice.text);
    json_object_set_new(findings, "container", examine_container(&home));
    if (json_set_bytes(findings, "home", home.path, strlen(home.path)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    if (json)
        r = json_print(findings, err);
    else
        print_findings(findings);
    return r < 0 ? r : !ok;
}
