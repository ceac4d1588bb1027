#include "client/limits.h"

#include "base/units.h"
#include "client/remote_server.h"

#include <inttypes.h>

#define MIN_MEMORY (8 * MIB)
#define MIN_DISK (64 * KIB)
#define MAX_BYTES (1024 * KIB * GIB)
#define FEWEST_INODES 256
#define MOST_INODES (64 * MIB)
#define MIN_CPU_MILLI 50
#define MAX_REMOTE_CPUS 8192
#define MIN_PIDS 2
#define MAX_PIDS 1000000

int limits_check(const struct limits *limits, struct error *err)
{
    /* A server checks that again, against its own. */
    uint64_t host_cpus = remote_is_on() ? MAX_REMOTE_CPUS : (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);

    if (limits->memory_bytes < MIN_MEMORY || limits->memory_bytes > MAX_BYTES)
        return err_set(err, -ERANGE, "--memory must be from %s to %s, with its unit, not %s",
                       format_size(MIN_MEMORY).text, format_size(MAX_BYTES).text,
                       format_size(limits->memory_bytes).text);
    if (limits->disk_bytes < MIN_DISK || limits->disk_bytes > MAX_BYTES)
        return err_set(err, -ERANGE, "--disk must be from %s to %s, with its unit, not %s",
                       format_size(MIN_DISK).text, format_size(MAX_BYTES).text,
                       format_size(limits->disk_bytes).text);
    if (limits->cpu_milli < MIN_CPU_MILLI || limits->cpu_milli > host_cpus * 1000)
        return err_set(err, -ERANGE, "--cpus must be from %g to %" PRIu64 " on this host",
                       MIN_CPU_MILLI / 1000.0, host_cpus);
    if (limits->pids < MIN_PIDS || limits->pids > MAX_PIDS)
        return err_set(err, -ERANGE, "--pids must be from %d to %d", MIN_PIDS, MAX_PIDS);
    return 0;
}

uint64_t limits_inodes(const struct limits *limits)
{
    return MIN(MAX(limits->disk_bytes / (8 * KIB), FEWEST_INODES), MOST_INODES);
}

struct cgroup_limits limits_for_cgroup(const struct limits *limits)
{
    return (struct cgroup_limits){limits->memory_bytes, limits->cpu_milli, limits->pids};
}

struct shape limits_shape(const struct limits *limits, const struct tier *tier)
{
    const uint64_t own_inodes = 32; /* the agent's, most of them for a writable system */
    struct shape shape = tier->shape ? tier->shape(limits_for_cgroup(limits)) : (struct shape){0};

    shape.disk_bytes = limits->disk_bytes;
    shape.inodes = limits_inodes(limits) + own_inodes;
    return shape;
}

bool shape_equal(struct shape a, struct shape b)
{
    return memcmp(&a, &b, sizeof(a)) == 0;
}

json_t *limits_to_json(const struct limits *limits)
{
    return json_pack("{s:I, s:I, s:I, s:I}", "memory", (json_int_t)limits->memory_bytes,
                     "cpu_milli", (json_int_t)limits->cpu_milli, "pids", (json_int_t)limits->pids,
                     "disk", (json_int_t)limits->disk_bytes);
}

struct limits limits_from_json(const json_t *json, bool writable)
{
    return (struct limits){(uint64_t)json_get_int(json, "memory"),
                           (uint64_t)json_get_int(json, "cpu_milli"),
                           (uint64_t)json_get_int(json, "pids"),
                           (uint64_t)json_get_int(json, "disk"),
                           writable,
                           0};
}

static const struct {
    const char *key, *flag;
    size_t offset;
    int (*parse)(const char *, uint64_t *, struct error *);
} kinds[] = {
    [LIMIT_MEMORY] = {"memory", "memory", offsetof(struct limits, memory_bytes), parse_size},
    [LIMIT_CPUS] = {"cpu_milli", "cpus", offsetof(struct limits, cpu_milli), parse_milli},
    [LIMIT_PIDS] = {"pids", "pids", offsetof(struct limits, pids), parse_count},
    [LIMIT_DISK] = {"disk", "disk", offsetof(struct limits, disk_bytes), parse_size},
};

static uint64_t get(const struct limits *limits, enum limit_kind kind)
{
    return *(const uint64_t *)((const char *)limits + kinds[kind].offset);
}

static void set(struct limits *limits, enum limit_kind kind, uint64_t value)
{
    *(uint64_t *)((char *)limits + kinds[kind].offset) = value;
    limits->unchosen &= ~(1U << kind);
}

int limits_set(struct limits *limits, enum limit_kind kind, const char *text, struct error *err)
{
    uint64_t number = 0;

    int r = kinds[kind].parse(text, &number, err);
    if (r == 0)
        set(limits, kind, number);
    return r;
}

int limits_set_in_json(json_t *json, enum limit_kind kind, const char *text, struct error *err)
{
    uint64_t number = 0;

    int r = kinds[kind].parse(text, &number, err);
    json_object_set_new(json, kinds[kind].key, json_integer((json_int_t)number));
    return r;
}

void limits_fill_in(struct limits *limits, const struct limits *usual)
{
    for (enum limit_kind kind = 0; kind < ARRAY_LEN(kinds); kind++) {
        if (limits->unchosen >> kind & 1)
            set(limits, kind, get(usual, kind));
    }
}

void limits_lower(struct limits *limits, unsigned which, const struct limits *most)
{
    for (enum limit_kind kind = 0; kind < ARRAY_LEN(kinds); kind++) {
        if (which >> kind & 1)
            set(limits, kind, MIN(get(limits, kind), get(most, kind)));
    }
}

static struct quantity describe(const struct limits *limits, enum limit_kind kind)
{
    struct quantity cpus;

    snprintf(cpus.text, sizeof(cpus.text), "%g", (double)limits->cpu_milli / 1000);
    return kind == LIMIT_CPUS ? cpus : format_size(get(limits, kind));
}

int limits_check_ceiling(const struct limits *limits, const struct limits *most, struct error *err)
{
    for (enum limit_kind kind = 0; kind < ARRAY_LEN(kinds); kind++) {
        if (kind != LIMIT_PIDS && get(limits, kind) > get(most, kind))
            return err_set(
                err, -ERANGE, "the server's --max-%s is %s, and this asks for %s; ask for less",
                kinds[kind].flag, describe(most, kind).text, describe(limits, kind).text);
    }
    return 0;
}

void limits_put(struct buffer *buf, const struct limits *limits)
{
    buffer_put_u64(buf, limits->memory_bytes);
    buffer_put_u64(buf, limits->cpu_milli);
    buffer_put_u64(buf, limits->pids);
    buffer_put_u64(buf, limits->disk_bytes);
    buffer_put_u32(buf, limits->writable);
    buffer_put_u32(buf, limits->unchosen);
}

struct limits limits_take(struct cursor *cur)
{
    struct limits limits;

    limits.memory_bytes = cursor_u64(cur);
    limits.cpu_milli = cursor_u64(cur);
    limits.pids = cursor_u64(cur);
    limits.disk_bytes = cursor_u64(cur);
    limits.writable = cursor_u32(cur) != 0;
    limits.unchosen = cursor_u32(cur);
    return limits;
}
