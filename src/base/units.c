#include "base/units.h"

#include <ctype.h>
#include <strings.h>

struct unit {
    const char *name;
    uint64_t scale;
};

/* Integer arithmetic throughout: strtod() would accept "nan", "0x10" and "1e9". */
static bool parse_scaled(const char *text, const struct unit *units, uint64_t *ret)
{
    const unsigned max_digits = 18;
    uint64_t digits = 0, divisor = 1;
    unsigned count = 0;
    bool fraction = false;

    for (; isdigit((unsigned char)*text) || (*text == '.' && !fraction); text++) {
        if (*text == '.') {
            fraction = true;
            continue;
        }
        if (++count > max_digits)
            return false;
        digits = digits * 10 + (uint64_t)(*text - '0');
        divisor *= fraction ? 10 : 1;
    }
    if (count == 0)
        return false;
    text += strspn(text, " ");

    for (const struct unit *unit = units; unit->name; unit++) {
        if (strcasecmp(text, unit->name) != 0)
            continue;
        unsigned __int128 value = (unsigned __int128)digits * unit->scale / divisor;
        if (value > INT64_MAX)
            return false;
        *ret = (uint64_t)value;
        return true;
    }
    return false;
}

#define SIZE_UNIT(letter, scale)                               \
    {letter, scale}, {letter "b", scale}, {letter "i", scale}, \
    {                                                          \
        letter "ib", scale                                     \
    }

int parse_size(const char *text, uint64_t *ret_bytes, struct error *err)
{
    static const struct unit units[] = {
        {"", 1},
        {"b", 1},
        SIZE_UNIT("k", KIB),
        SIZE_UNIT("m", MIB),
        SIZE_UNIT("g", GIB),
        SIZE_UNIT("t", KIB * GIB),
        {0},
    };

    if (!parse_scaled(text, units, ret_bytes))
        return err_set(err, -EINVAL, "'%s' is not a size; write one like 512M or 1.5GiB", text);
    return 0;
}

int parse_duration(const char *text, uint64_t *ret_ms, struct error *err)
{
    static const struct unit units[] = {
        {"", 1000},     {"ms", 1},      {"s", 1000},     {"sec", 1000}, {"m", 60000},
        {"min", 60000}, {"h", 3600000}, {"d", 86400000}, {0},
    };

    if (!parse_scaled(text, units, ret_ms))
        return err_set(err, -EINVAL, "'%s' is not a duration; write one like 90s or 2m", text);
    return 0;
}

int parse_milli(const char *text, uint64_t *ret_milli, struct error *err)
{
    static const struct unit units[] = {{"", 1000}, {0}};

    if (!parse_scaled(text, units, ret_milli))
        return err_set(err, -EINVAL, "'%s' is not a number; write one like 2 or 0.5", text);
    return 0;
}

int parse_count(const char *text, uint64_t *ret_count, struct error *err)
{
    static const struct unit units[] = {{"", 1}, {0}};

    if (strchr(text, '.') || !parse_scaled(text, units, ret_count))
        return err_set(err, -EINVAL, "'%s' is not a whole number; write one like 64", text);
    return 0;
}

/* `units` runs from the largest to the smallest. */
static struct quantity format_scaled(uint64_t value, const struct unit *units)
{
    struct quantity out;

    while (units[1].name && value < units->scale)
        units++;
    snprintf(out.text, sizeof(out.text), "%.4g %s", (double)value / (double)units->scale,
             units->name);
    return out;
}

struct quantity format_size(uint64_t bytes)
{
    static const struct unit units[] = {
        {"TiB", KIB * GIB}, {"GiB", GIB}, {"MiB", MIB}, {"KiB", KIB}, {"bytes", 1}, {0},
    };

    return format_scaled(bytes, units);
}

struct quantity format_duration(uint64_t ms)
{
    static const struct unit units[] = {{"h", 3600000}, {"s", 1000}, {"ms", 1}, {0}};

    return format_scaled(ms, units);
}
