/* A link's token and a session's proof have one form, all in hexadecimal:
 *
 *     owner's digest (16)   role (1)   kind (1)   random (48)
 *
 * The part before the random digits is its *group*. It is stored as a pass named GROUP/HASH, with
 * {"role", "owner", "key", "expires_ms"}, and for a session the hash of its "cookie". Each group is
 * bounded by itself, so an agent's key cannot crowd out the people who watch it.
 */
#include "api/console_sessions.h"

#include "api/console_address.h"
#include "api/fields.h"
#include "api/revocation.h"
#include "api/views.h"
#include "base/clock.h"
#include "base/io.h"
#include "net/console_page.h"
#include "net/console_site.h"

#define LINK_MINUTES 5
#define SESSION_S (INT64_C(12) * 3600)
#define PASSES_PER_GROUP 100 /* after that, the oldest stop working */

#define OWNER_DIGITS 16
#define GROUP_DIGITS (OWNER_DIGITS + 2)
#define SIGNED_OUT "you are not signed in; 'cloche console' prints a link"

/* These numbers are stored. */
enum role {
    ROLE_OPERATOR = 1,
    ROLE_OWNER = 2, /* the operator, for one owner */
    ROLE_AGENT = 3,
    ROLE_APPROVER = 4,
};

enum kind {
    KIND_LINK = '0',
    KIND_SESSION = '1',
};

struct token {
    char text[GROUP_DIGITS + TOKEN_DIGITS + 1];
};

/* The start of a token, as far as the first `digits`. */
static struct token group_of(const char *owner, json_int_t role, enum kind kind, size_t digits)
{
    struct token group;

    snprintf(group.text, sizeof(group.text), "%.*s%x%c", OWNER_DIGITS,
             digest_of(owner, strlen(owner)).text, (unsigned)role % 16, kind);
    group.text[digits] = '\0';
    return group;
}

/* Returns whether it has the form of a token of that kind. */
static bool name_of(const char *token, enum kind kind, char name[PASS_NAME_BYTES])
{
    size_t len = strlen(token);

    if (len != GROUP_DIGITS + TOKEN_DIGITS || strspn(token, "0123456789abcdef") != len ||
        token[GROUP_DIGITS - 1] != (char)kind)
        return false;
    snprintf(name, PASS_NAME_BYTES, "%.*s/%s", GROUP_DIGITS, token, digest_of(token, len).text);
    return true;
}

static int issue(json_t *pass, enum kind kind, int64_t life_s, struct token *ret, struct error *err)
{
    char name[PASS_NAME_BYTES];

    *ret =
        group_of(json_get_text(pass, "owner", ""), json_get_int(pass, "role"), kind, GROUP_DIGITS);
    int r = storage->trim_passes(ret->text, PASSES_PER_GROUP - 1, err);
    if (r < 0)
        return r;
    if (random_hex(ret->text + GROUP_DIGITS, TOKEN_DIGITS + 1) < 0)
        return err_sys(err, "draw a token");
    name_of(ret->text, kind, name);
    if (json_object_set_new(pass, "expires_ms", json_integer(clock_date_ms() + 1000 * life_s)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return storage->add_pass(name, pass, err);
}

/* Gives the client the pass's rights. -ENOKEY if it has expired, or its key has been revoked. */
static int adopt(struct client *client, const json_t *pass, struct error *err)
{
    json_int_t role = json_get_int(pass, "role");

    client->credential = (struct credential){.expires_ms = json_get_int(pass, "expires_ms")};
    SET_TEXT(client->credential.key.text, json_get_text(pass, "key", ""));
    if (role < ROLE_OPERATOR || role > ROLE_APPROVER || !client->credential.expires_ms)
        return err_set(err, -ENOKEY, SIGNED_OUT);
    int r = revocation_check(&client->credential, err);
    if (r < 0)
        return r;
    SET_TEXT(client->owner, json_get_text(pass, "owner", DEFAULT_OWNER));
    client->sees_all = role == ROLE_OPERATOR;
    client->may_act = role != ROLE_APPROVER;
    client->may_approve = role != ROLE_AGENT;
    return 0;
}

int console_sessions_authenticate(struct client *client, struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    json_auto_t *pass = NULL;
    char name[PASS_NAME_BYTES];

    if (!name_of(http_get(request, CONSOLE_PROOF_HEADER) ?: "", KIND_SESSION, name))
        return err_set(err, -ENOKEY, SIGNED_OUT);
    int r = storage->find_pass(name, &pass, err);
    if (r < 0)
        return r;
    if (!pass || !console_site_has_cookie(request, json_get_text(pass, "cookie", "")))
        return err_set(err, -ENOKEY, SIGNED_OUT);
    r = adopt(client, pass, err);
    if (r < 0)
        return r == -ENOKEY
                   ? err_set(err, r, "your session has ended; 'cloche console' prints a new link")
                   : r;
    SET_TEXT(client->credential.pass, name);
    return 0;
}

/* Whose sessions the request is about. `ret_owner` gets NULL for the operator's own. */
static int read_role(const struct client *client, const char **ret_owner, enum role *ret_role,
                     struct error *err)
{
    static const struct field fields[] = {{"owner", JSON_STRING}, {0}};

    if (client->is_at_console)
        return err_set(err, -EPERM,
                       "a session cannot make links or end others; use 'cloche console'");
    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    const char *owner = json_get_text(client->body, "owner", NULL);
    if (owner && !is_plain_name(owner))
        return err_set(err, -EINVAL,
                       "an owner's name has up to %d lower-case letters, digits, - and _",
                       OWNER_MAX);
    if (client->sees_all) {
        *ret_owner = owner;
        *ret_role = owner ? ROLE_OWNER : ROLE_OPERATOR;
        return 0;
    }
    if (owner && !str_equal(owner, client->owner))
        return err_set(err, -EPERM, "this key is %s's, and cannot act for another owner",
                       client->owner);
    *ret_owner = client->owner;
    *ret_role = client->may_approve ? ROLE_APPROVER : ROLE_AGENT;
    return 0;
}

/* A misspelt name would give a console that is empty for no reason that anyone could see. */
static int note_unknown_owner(const char *owner, json_t *notices, struct error *err)
{
    json_auto_t *owners = NULL;

    int r = storage->list_owners(&owners, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(owners); i++) {
        if (str_equal(json_get_text(json_array_get(owners, i), "owner", ""), owner))
            return 0;
    }
    json_array_append_new(
        notices, json_sprintf("'%s' has no key yet; 'cloche key ls' lists the owners", owner));
    return 0;
}

int console_sessions_make_link(struct client *client, struct error *err)
{
    json_auto_t *notices = json_array();
    struct console_address address;
    struct token token;
    const char *owner;
    enum role role;

    int r = read_role(client, &owner, &role, err);
    if (r < 0)
        return r;
    r = console_address_find(client, &address, err);
    if (r < 0)
        return r;
    if (*address.notice)
        json_array_append_new(notices, json_string(address.notice));
    if (!console_page_exists() && !api.is_behind_gateways)
        json_array_append_new(notices, json_string(CONSOLE_NO_PAGE));
    if (role == ROLE_OWNER && !str_equal(owner, DEFAULT_OWNER)) {
        r = note_unknown_owner(owner, notices, err);
        if (r < 0)
            return r;
    }
    json_auto_t *pass = json_pack("{s:i, s:s*, s:s}", "role", role, "owner", owner, "key",
                                  client->credential.key.text);
    r = issue(pass, KIND_LINK, INT64_C(60) * LINK_MINUTES, &token, err);
    if (r < 0)
        return r;
    return client_answer(client, 201,
                         json_pack("{s:o, s:o, s:O}", "url",
                                   json_sprintf("%s/#sign-in=%s", address.origin, token.text),
                                   "expiresAt", view_date(json_get_int(pass, "expires_ms")),
                                   "notices", notices));
}

int console_sessions_end_owners(const char *owner, struct error *err)
{
    return storage->trim_passes(group_of(owner, 0, KIND_LINK, OWNER_DIGITS).text, 0, err);
}

int console_sessions_end_all(struct client *client, struct error *err)
{
    const char *owner;
    enum role role;

    int r = read_role(client, &owner, &role, err);
    if (r < 0)
        return r;
    /* The operator ends everyone's, or all of an owner's. A key ends those of keys like itself. */
    size_t digits = !owner ? 0 : role == ROLE_OWNER ? OWNER_DIGITS : OWNER_DIGITS + 1;
    r = storage->trim_passes(group_of(owner ?: "", role, KIND_LINK, digits).text, 0, err);
    if (r < 0)
        return r;
    return client_answer(client, 204, NULL);
}

static int check_place(const struct client *client, struct error *err)
{
    if (client->is_at_console)
        return 0;
    return err_set(err, -EPERM,
                   "sessions exist only at the console's own name; open the link that "
                   "'cloche console' prints");
}

static json_t *view_session(const struct client *client)
{
    return json_pack("{s:s?, s:b, s:b, s:o}", "owner", client_scope(client), "canApprove",
                     client->may_approve, "canAct", client->may_act, "expiresAt",
                     view_date(client->credential.expires_ms));
}

/* Takes `body`. */
static int answer_with_cookie(struct client *client, unsigned status, json_t *body,
                              const char *cookie)
{
    const struct http_head *request = &client->link.reader.head;
    AUTO_BUFFER struct buffer header = {0};

    console_site_put_cookie(&header, request, api.is_secure || console_site_is_secure(request),
                            cookie, *cookie ? SESSION_S : 0);
    http_link_answer(&client->link, status, body, buffer_text(&header) ?: "");
    return 0;
}

static int spend_link(struct client *client, json_t **ret_pass, struct error *err)
{
    static const struct field fields[] = {{"token", JSON_STRING}, {0}};
    char name[PASS_NAME_BYTES];

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    if (!name_of(json_get_text(client->body, "token", ""), KIND_LINK, name))
        return err_set(err, -ENOKEY,
                       "this link is not whole; copy all of what 'cloche console' prints");
    r = storage->take_pass(name, ret_pass, err);
    if (r < 0)
        return r;
    r = adopt(client, *ret_pass, err);
    if (r == -ENOKEY)
        return err_set(err, r,
                       "this link has been used or revoked, or is more than %d minutes old; "
                       "'cloche console' prints a new one",
                       LINK_MINUTES);
    return r;
}

int console_sessions_sign_in(struct client *client, struct error *err)
{
    json_auto_t *pass = NULL;
    char cookie[TOKEN_DIGITS + 1];
    struct token proof;

    int r = check_place(client, err);
    if (r < 0)
        return r;
    r = spend_link(client, &pass, err);
    if (r < 0)
        return r;
    if (random_hex(cookie, sizeof(cookie)) < 0)
        return err_sys(err, "draw a cookie");
    json_object_set_new(pass, "cookie", json_string(digest_of(cookie, strlen(cookie)).text));
    r = issue(pass, KIND_SESSION, SESSION_S, &proof, err);
    if (r < 0)
        return r;
    client->credential.expires_ms = json_get_int(pass, "expires_ms");
    json_t *view = view_session(client);
    json_object_set_new(view, "proof", json_string(proof.text));
    return answer_with_cookie(client, 201, view, cookie);
}

int console_sessions_describe(struct client *client, struct error *err)
{
    int r = check_place(client, err);

    if (r < 0)
        return r;
    return client_answer(client, 200, view_session(client));
}

int console_sessions_sign_out(struct client *client, struct error *err)
{
    json_auto_t *pass = NULL;

    int r = check_place(client, err);
    if (r < 0)
        return r;
    r = storage->take_pass(client->credential.pass, &pass, err);
    if (r < 0)
        return r;
    return answer_with_cookie(client, 204, NULL, "");
}
