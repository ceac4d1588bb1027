#include "state/ended.h"

#include "base/clock.h"
#include "state/db.h"
#include "state/telemetry.h"

#define KEPT_MS (INT64_C(24) * 3600 * 1000)
#define KEPT_PER_OWNER 100000

static int insert(const struct record *record, enum ending cause, int64_t date_ms,
                  struct error *err)
{
    AUTO(record_done) struct record last = record_copy(record);
    json_t *doc = NULL;

    int r = record_apply(&last, ON_END, err);
    if (r < 0)
        return r;
    last.cause = cause;
    last.ended_ms = date_ms;
    r = record_write(&last, &doc, err);
    if (r < 0)
        return r;
    return db_run("INSERT OR REPLACE INTO ended VALUES (?, ?, ?, ?, ?)",
                  json_pack("[s, s, I, I, o]", last.id, last.owner, (json_int_t)last.started_ms,
                            (json_int_t)date_ms, doc),
                  NULL, err);
}

void ended_add(const struct record *record, enum ending cause, int64_t date_ms)
{
    struct error err;

    if (insert(record, cause, date_ms, &err) < 0)
        telemetry_trouble(record->id, err.text);
}

void ended_remove(const char *id)
{
    struct error ignored; /* queries pass over an ending while its sandbox has a record */

    db_run("DELETE FROM ended WHERE id = ?", json_pack("[s]", id), NULL, &ignored);
}

void ended_prune(void)
{
    struct error ignored; /* the next call tries again */
    uint64_t count = 0;

    db_run("DELETE FROM ended WHERE ended_ms < ?",
           json_pack("[I]", (json_int_t)(clock_date_ms() - KEPT_MS)), NULL, &ignored);
    db_count("SELECT count(*) FROM ended", json_array(), &count, &ignored);
    if (count <= KEPT_PER_OWNER)
        return;
    db_run("DELETE FROM ended WHERE rowid IN (SELECT rowid FROM (SELECT rowid, row_number() "
           "OVER (PARTITION BY owner ORDER BY started_ms DESC) AS age FROM ended) WHERE age > ?)",
           json_pack("[i]", KEPT_PER_OWNER), NULL, &ignored);
}

int ended_load(const char *id, const char *owner, struct record *record, struct error *err)
{
    return db_get_record("SELECT doc FROM ended WHERE id = ?1 AND (?2 IS NULL OR owner = ?2) "
                         "AND id NOT IN (SELECT id FROM sandboxes)",
                         json_pack("[s, s?]", id, owner), record, err);
}

/* The SDKs know a sandbox that has ended by the words "was not found". */
int ended_refuse(const char *id, const char *owner, int code, struct error *err)
{
    AUTO_RECORD(last);

    ended_load(id, owner, &last, err); /* a failure loses only the cause */
    if (!record_exists(&last))
        return err_set(err, code, "the sandbox %s was not found", id);
    return err_set(err, code, "The sandbox %s was not found: it %s (at %s; cause: %s)", id,
                   ending_explain(last.cause), clock_format(last.ended_ms).text,
                   ending_name(last.cause));
}
