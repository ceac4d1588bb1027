#include "state/ended.h"

#include "state/db.h"
#include "state/record.h"
#include "state/telemetry.h"
#include "base/clock.h"

#define KEPT_MS (INT64_C(24) * 3600 * 1000)
#define KEPT_PER_OWNER 100000

void ended_add(const json_t *record, enum ending ending, int64_t date_ms)
{
    static const char *const dropped[] = {"env",  "live",      "saved",       "idempotency",
                                          "etag", "unsettled", "moved_end_ms"};
    json_auto_t *last = json_deep_copy(record);
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(dropped); i++)
        json_object_del(last, dropped[i]);
    json_object_update_new(last, json_pack("{s:s, s:s, s:I}", "state", "ended", "cause",
                                           ending_name(ending), "ended_ms", (json_int_t)date_ms));
    json_t *row = json_pack("[s, s, I, I, O]", record_text(last, "id"), record_text(last, "owner"),
                            json_get_int(last, "started_ms"), (json_int_t)date_ms, last);
    if (db_run("INSERT OR REPLACE INTO ended VALUES (?, ?, ?, ?, ?)", row, NULL, &err) < 0)
        telemetry_trouble(record_text(record, "id"), err.text);
}

void ended_remove(const char *id)
{
    struct error ignored; /* a sandbox's own record counts for more */

    db_run("DELETE FROM ended WHERE id = ?", json_pack("[s]", id), NULL, &ignored);
}

void ended_prune(void)
{
    struct error ignored; /* the next time, then */
    uint64_t count = 0;

    db_run("DELETE FROM ended WHERE ended_ms < ?",
           json_pack("[I]", (json_int_t)(clock_date_ms() - KEPT_MS)), NULL, &ignored);
    db_count("SELECT count(*) FROM ended", json_array(), &count, &ignored);
    if (count > KEPT_PER_OWNER)
        db_run(
            "DELETE FROM ended WHERE rowid IN (SELECT rowid FROM (SELECT rowid, row_number() "
            "OVER (PARTITION BY owner ORDER BY started_ms DESC) AS age FROM ended) WHERE age > ?)",
            json_pack("[i]", KEPT_PER_OWNER), NULL, &ignored);
}

int ended_load(const char *id, const struct client *client, json_t **ret_record, struct error *err)
{
    return db_get(
        "SELECT doc FROM ended WHERE id = ?1 AND (?2 OR owner = ?3) "
        "AND id NOT IN (SELECT id FROM sandboxes)",
        json_pack("[s, b, s]", id, !client || client->sees_all, client ? client->owner : ""),
        ret_record, err);
}

/* The SDKs know a sandbox that has ended by the words "was not found". */
int ended_refuse(const char *id, const struct client *client, int code, struct error *err)
{
    json_auto_t *last = NULL;

    ended_load(id, client, &last, err); /* that it has gone is known, and only the cause is not */
    if (!last)
        return err_set(err, code, "the sandbox %s was not found", id);
    const char *cause = record_text(last, "cause");
    return err_set(err, code, "The sandbox %s was not found: it %s (at %s; cause: %s)", id,
                   ending_explain(ending_named(cause)),
                   clock_format(json_get_int(last, "ended_ms")).text, cause);
}
