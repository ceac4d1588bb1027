/* Each trial runs in a child, which gives up its privileges as the real command would. */
#include "cli/remote_doctor.h"

#include "base/clock.h"
#include "cli/api_client.h"
#include "cli/timeline.h"
#include "client/remote_sandbox.h"
#include "jail/child.h"
#include "jail/seccomp.h"

#define PATIENCE_S 60
#define TEMPLATES "/cloche/v1/templates"
#define APPROVALS "/cloche/v1/approvals"

/* Answers: u32 whether the key is an approver's, and the templates' names. */
static int ask_api(struct buffer *answer, struct error *err)
{
    json_auto_t *templates = json_array();
    struct error ignored;

    int r = api_limit_to(API_ROUTES("GET " TEMPLATES, "GET " APPROVALS), err);
    if (r < 0)
        return r;
    r = api_list(TEMPLATES, templates, err);
    if (r < 0)
        return r;
    buffer_put_u32(answer, api_call("GET", APPROVALS, NULL, NULL, &ignored) == 0);
    for (size_t i = 0; i < json_array_size(templates); i++)
        buffer_put_str(answer, json_get_text(json_array_get(templates, i), "name", ""));
    return 0;
}

/* Connects as `cloche mcp` does, which starts no sandbox. Answers: str the tier. */
static int attach(json_t *template, struct buffer *answer, struct error *err)
{
    json_auto_t *order =
        json_pack("{s:b, s:b, s:O}", "session", true, "writable", true, "template", template);
    struct remote_facts facts = {0};

    int r = remote_attach(order, &facts, err);
    buffer_done(&facts.policy);
    if (r < 0)
        return r;
    buffer_put_str(answer, facts.tier->name);
    return 0;
}

static int try_in_child(void *template, struct buffer *answer, struct error *err)
{
    alarm(PATIENCE_S);
    int r = template ? attach(template, answer, err) : ask_api(answer, err);
    api_end();
    return r;
}

static int try(json_t *template, struct buffer *answer, struct error *err)
{
    const struct child_job job = {"the trial", try_in_child, .context = template};
    uint64_t began_ms = clock_ms();

    int r = child_call(&job, answer, err);
    if (r < 0 && clock_ms() - began_ms >= UINT64_C(1000) * PATIENCE_S)
        return err_set(err, -ETIMEDOUT, "the server at " URL_VARIABLE " has not answered in %d s",
                       PATIENCE_S);
    return r;
}

static int examine_server(json_t *findings, struct error *err)
{
    json_auto_t *templates = json_array();
    AUTO_BUFFER struct buffer answer = {0};
    AUTO_BUFFER struct buffer tier = {0};

    int r = try(NULL, &answer, err);
    if (r < 0)
        return r;
    struct cursor cursor = cursor_over(answer.data, answer.len);
    bool is_approver = cursor_u32(&cursor) != 0;
    while (cursor_left(&cursor) > 0 && !cursor.failed)
        json_array_append_new(templates, json_text(cursor_str(&cursor)));
    /* Only now, since a value that does not work may be the key. */
    const char *url = getenv(URL_VARIABLE) ?: "";
    json_object_set_new(findings, "url", json_stringn(url, strcspn(url, "\r\n")));
    json_object_set_new(findings, "key", json_string(is_approver ? "approver" : "agent"));
    json_object_set(findings, "templates", templates);
    if (is_approver)
        return 0;
    if (json_array_size(templates) == 0)
        return err_set(err, -ENOENT,
                       "the server has no template; run 'cloche template build' on its host");
    r = try(json_array_get(templates, 0), &tier, err);
    if (r < 0)
        return err_wrap(err, r, "'run' and 'mcp' do not work");
    cursor = cursor_over(tier.data, tier.len);
    json_object_set_new(findings, "auto", json_text(cursor_str(&cursor)));
    return 0;
}

static void print_findings(const json_t *findings)
{
    const json_t *templates = json_object_get(findings, "templates");
    bool has_landlock = json_get_int(findings, "landlock") > 0;
    bool has_namespaces = json_is_true(json_object_get(findings, "namespaces"));
    AUTO_BUFFER struct buffer names = {0};

    for (size_t i = 0; i < json_array_size(templates); i++)
        buffer_printf(&names, "%s%s", i ? " " : "", json_text_at(templates, i));
    const char *const rows[][2] = {
        {"Server", json_get_text(findings, "url", "does not work")},
        {"Key", json_get_text(findings, "key", "")},
        {"Templates", buffer_text(&names) ?: ""},
        {"Isolation", json_get_text(findings, "auto", "")},
        {"  problem", json_get_text(findings, "problem", "")},
        {"Landlock", has_landlock ? "present" : "absent"},
        {"Namespaces", has_namespaces ? "allowed" : "refused"},
        {"  warning", has_landlock || has_namespaces
                          ? ""
                          : "with neither, only seccomp confines commands, and --patch is refused"},
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        if (*rows[i][1])
            timeline_print("%-14s %s", rows[i][0], rows[i][1]);
    }
}

int remote_doctor(bool as_json, struct error *err)
{
    const struct privilege_spec own_root = {.has_own_root = true, .seccomp = &seccomp_streams};
    json_auto_t *findings = json_pack("{s:i, s:b}", "landlock", privilege_landlock_version(),
                                      "namespaces", privilege_can_drop(&own_root));

    bool ok = examine_server(findings, err) == 0;
    json_object_set_new(findings, "ok", json_boolean(ok));
    if (!ok)
        json_object_set_new(findings, "problem", json_text(err->text));
    int r = as_json ? json_print(findings, err) : 0;
    if (!as_json)
        print_findings(findings);
    return r < 0 ? r : !ok;
}
