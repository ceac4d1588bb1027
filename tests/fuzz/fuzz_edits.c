/* Text files that we change for a guest or an image: by MCP's edit_file, and to add an account. The
 * input is two texts and then a file. They are the old text, the new text and what is edited; and
 * also a name, /etc/passwd and /etc/group. */
#include "fuzz.h"
#include "mcp/text_edit.h"
#include "unpack/accounts.h"
#include "unpack/text_file.h"

static struct buffer users, groups;
static unsigned writes;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(text_file_read) __wrap_text_file_read;
__typeof__(text_file_write) __wrap_text_file_write;
__typeof__(text_file_add_line) __wrap_text_file_add_line;

static struct buffer *file_at(const char *path)
{
    return str_equal(path, "/etc/passwd") ? &users : &groups;
}

int __wrap_text_file_read(const char *path, struct buffer *text, struct error *err)
{
    (void)err;
    buffer_put(text, file_at(path)->data, file_at(path)->len);
    if (text->len > 0 && text->data[text->len - 1] != '\n')
        buffer_put(text, "\n", 1);
    return 0;
}

int __wrap_text_file_write(const struct placer *placer, const char *path, mode_t mode,
                           const struct buffer *text, struct error *err)
{
    (void)placer, (void)mode, (void)err;
    fuzz_require(text->len > file_at(path)->len);
    file_at(path)->len = 0;
    buffer_put(file_at(path), text->data, text->len);
    writes++;
    return 0;
}

int __wrap_text_file_add_line(const struct placer *placer, const char *path, mode_t mode,
                              const char *start, const char *line, struct error *err)
{
    (void)placer, (void)path, (void)mode, (void)err;
    fuzz_require(str_starts(line, start) && !strchr(line, '\n'));
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static bool add_account(const char *name)
{
    struct error err;

    return accounts_add(NULL, name, &err) == 0 &&
           accounts_join_group(NULL, name, "sudo", &err) == 0;
}

/* The files only grow, and not at all the second time. */
static void check_accounts(const char *name, const char *user_lines, struct buffer *group_lines)
{
    buffer_printf(&users, "%s", user_lines);
    buffer_printf(&groups, "%s", buffer_text(group_lines));
    if (add_account(name)) {
        writes = 0;
        fuzz_require(add_account(name) && writes == 0);
    }
    buffer_done(&users);
    buffer_done(&groups);
}

static int edit(const char *old_text, const char *new_text, bool replaces_all,
                const struct buffer *file, struct buffer *out)
{
    struct text_edit order = {cursor_over(old_text, strlen(old_text)),
                              cursor_over(new_text, strlen(new_text)),
                              .replaces_all = replaces_all};
    struct error err;

    out->len = 0;
    int r = text_edit_apply(&order, file, out, &err);
    if (r == 0)
        fuzz_require((replaces_all ? order.count > 0 : order.count == 1) && order.first_line > 0);
    return r;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    AUTO_FREE char *first = fuzz_text(&input);
    AUTO_FREE char *second = fuzz_text(&input);
    AUTO_BUFFER struct buffer file = {0};
    AUTO_BUFFER struct buffer out = {0};

    buffer_put(&file, data + input.pos, size - input.pos);
    edit(first, second, false, &file, &out);
    edit(first, second, true, &file, &out);
    /* Only line ends may change when a text replaces itself. */
    if (!strchr(first, '\n') && edit(first, first, true, &file, &out) == 0)
        fuzz_require(out.len == file.len && memcmp(out.data, file.data, file.len) == 0);
    check_accounts(first, second, &file);
    return 0;
}
