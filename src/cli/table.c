#include "cli/table.h"

#include "base/text.h"

#include <sys/ioctl.h>

#define GAP 1
#define CUT_MARK "..."
#define PADDED_MAX 60 /* so that one long cell does not widen every row of a pipe's table */

/* The C library knows widths only from a locale's files, which a confined process cannot read. So
 * any character from U+0800 up counts as wide, which at worst leaves a row short. */
static size_t width_of_byte(uint8_t byte)
{
    if (byte >= 0xe0)
        return 2;
    return (byte & 0xc0) != 0x80;
}

/* How many of its bytes fit in `room`. */
static size_t fit(const char *text, size_t room, size_t *ret_width)
{
    size_t len = 0, width = 0;

    for (; text[len] && width + width_of_byte((uint8_t)text[len]) <= room; len++)
        width += width_of_byte((uint8_t)text[len]);
    *ret_width = width;
    return len;
}

static const char *escape(struct buffer *out, const char *text)
{
    out->len = 0;
    text_escape(out, text, strlen(text), TEXT_ONE_LINE);
    return buffer_text(out) ?: "";
}

struct layout {
    const struct column *columns;
    size_t count;
    size_t widths[TABLE_COLUMNS_MAX]; /* 0 for one that is left out */
    bool cuts;
};

static void measure(struct layout *layout, const json_t *rows)
{
    AUTO_BUFFER struct buffer cell = {0};

    for (size_t i = 0; i < layout->count; i++) {
        size_t widest = 0, width;
        for (size_t j = 0; j < json_array_size(rows); j++) {
            fit(escape(&cell, json_text_at(json_array_get(rows, j), i)), SIZE_MAX, &width);
            widest = MAX(widest, width);
        }
        bool is_shown = widest > 0 || json_array_size(rows) == 0;
        layout->widths[i] = is_shown ? MAX(widest, strlen(layout->columns[i].title)) : 0;
    }
}

static size_t least_width(const struct layout *layout, size_t i)
{
    return MIN(layout->widths[i], layout->columns[i].least ?: SIZE_MAX);
}

static size_t total_width(const struct layout *layout, bool at_least)
{
    size_t total = 0;

    for (size_t i = 0; i < layout->count; i++) {
        if (layout->widths[i] > 0)
            total += (total ? GAP : 0) + (at_least ? least_width(layout, i) : layout->widths[i]);
    }
    return total;
}

static void narrow(struct layout *layout, size_t room)
{
    for (unsigned drop = 1; drop <= layout->count && total_width(layout, true) > room; drop++) {
        for (size_t i = 0; i < layout->count; i++)
            layout->widths[i] *= layout->columns[i].drop != drop;
    }
    while (total_width(layout, false) > MAX(room, total_width(layout, true))) {
        size_t widest = 0, most_spare = 0;
        for (size_t i = 0; i < layout->count; i++) {
            size_t spare = layout->widths[i] - least_width(layout, i);
            widest = spare > most_spare ? i : widest;
            most_spare = MAX(most_spare, spare);
        }
        layout->widths[widest]--;
    }
}

static void print_row(const struct layout *layout, const json_t *row)
{
    AUTO_BUFFER struct buffer line = {0};
    AUTO_BUFFER struct buffer cell = {0};
    size_t owed = 0; /* spaces, which the last cell does not need */

    for (size_t i = 0; i < layout->count; i++) {
        size_t room = layout->widths[i], width;
        if (room == 0)
            continue;
        const char *text = escape(&cell, json_text_at(row, i));
        size_t len = fit(text, layout->cuts ? room : SIZE_MAX, &width);
        const char *mark = text[len] ? CUT_MARK : "";
        if (*mark)
            len = fit(text, room - strlen(mark), &width);
        buffer_printf(&line, "%*s%.*s%s", (int)owed, "", (int)len, text, mark);
        room = layout->cuts ? room : MIN(room, PADDED_MAX);
        owed = GAP + room - MIN(room, width + strlen(mark));
    }
    puts(buffer_text(&line) ?: "");
}

void table_print(const struct column *columns, const json_t *rows)
{
    struct layout layout = {.columns = columns};
    json_auto_t *titles = json_array();
    struct winsize terminal = {0};

    for (; columns[layout.count].title; layout.count++)
        json_array_append_new(titles, json_string(columns[layout.count].title));
    measure(&layout, rows);
    layout.cuts = ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal) == 0 && terminal.ws_col > 0;
    if (layout.cuts)
        narrow(&layout, terminal.ws_col);
    print_row(&layout, titles);
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_row(&layout, json_array_get(rows, i));
}
