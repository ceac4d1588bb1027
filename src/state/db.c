#include "state/db.h"

#include "base/io.h"

#include <pthread.h>
#include <sqlite3.h>

/* Twice what SQLite lets its log grow to. */
#define LOG_RESERVE_BYTES (8 * MIB)

/* Each takes the database from the version that is its index to the next. Never edit one. */
static const char *const migrations[] = {
    "CREATE TABLE owners (name TEXT PRIMARY KEY, max_sandboxes INTEGER);"
    "CREATE TABLE keys (hash TEXT PRIMARY KEY, owner TEXT NOT NULL "
    "REFERENCES owners ON DELETE CASCADE,"
    "    approver INTEGER NOT NULL);"
    "CREATE TABLE sandboxes (id TEXT PRIMARY KEY, owner TEXT NOT NULL, state TEXT NOT NULL,"
    "    started_ms INTEGER NOT NULL, due_ms INTEGER, doc TEXT NOT NULL);"
    "CREATE INDEX sandboxes_by_owner ON sandboxes (owner, state);"
    "CREATE INDEX sandboxes_by_due ON sandboxes (due_ms);"
    "CREATE TABLE snapshots (owner TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, "
    "PRIMARY KEY (owner, id));"
    "CREATE TABLE samples (sandbox TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,"
    "    at_s INTEGER NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (sandbox, at_s));",

    "CREATE TABLE ended (id TEXT PRIMARY KEY, owner TEXT NOT NULL, started_ms INTEGER NOT NULL,"
    "    ended_ms INTEGER NOT NULL, doc TEXT NOT NULL);"
    "CREATE INDEX ended_by_start ON ended (started_ms, id);"
    "CREATE INDEX ended_by_owner ON ended (owner, started_ms, id);"
    "CREATE INDEX ended_by_date ON ended (ended_ms);",

    "CREATE TABLE secrets (owner TEXT NOT NULL, name TEXT NOT NULL, id TEXT NOT NULL,"
    "    reference TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (owner, name));"
    "CREATE INDEX secrets_by_reference ON secrets (owner, reference);",

    ("CREATE TABLE template_uses (name TEXT PRIMARY KEY, created_ms INTEGER NOT NULL,"
     "    count INTEGER NOT NULL, last_ms INTEGER NOT NULL);"),

    "CREATE TABLE passes (name TEXT PRIMARY KEY, doc TEXT NOT NULL);",

    "DROP TABLE samples;",
};

/* In memory: a copy of what the cluster's store has, for lists. */
static const char mirror[] =
    "CREATE TEMP TABLE remote_records (key TEXT PRIMARY KEY, etag TEXT, node TEXT, id TEXT,"
    "    owner TEXT, state TEXT, started_ms INTEGER, due_ms INTEGER, doc TEXT);"
    "CREATE INDEX temp.remote_records_by_id ON remote_records (id);"
    "CREATE TEMP VIEW remote_sandboxes AS"
    "    SELECT id, owner, state, started_ms, due_ms, doc FROM remote_records"
    "    WHERE key GLOB 'sandboxes/*' AND doc NOT NULL AND id NOT IN (SELECT id FROM sandboxes);"
    "CREATE TEMP VIEW all_sandboxes AS SELECT *, false AS is_remote FROM sandboxes"
    "    UNION ALL SELECT *, true FROM remote_sandboxes;"
    "CREATE TEMP VIEW all_snapshots AS SELECT *, false AS is_remote FROM snapshots"
    "    UNION ALL SELECT owner, id, doc, true FROM remote_records WHERE key GLOB 'snapshots/*'";

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sqlite3 *db;

static int fail(struct error *err)
{
    return err_set(err, sqlite3_errcode(db) == SQLITE_FULL ? -ENOSPC : -EIO, DB_FILE ": %s",
                   sqlite3_errmsg(db));
}

static int execute(const char *sql, struct error *err)
{
    if (sqlite3_exec(db, sql, NULL, NULL, NULL) != SQLITE_OK)
        return fail(err);
    return 0;
}

static int bind(sqlite3_stmt *statement, int place, const json_t *value)
{
    if (json_is_integer(value) || json_is_boolean(value))
        return sqlite3_bind_int64(statement, place,
                                  json_integer_value(value) + json_is_true(value));
    if (json_is_string(value))
        return sqlite3_bind_text(statement, place, json_string_value(value), -1, SQLITE_STATIC);
    if (json_is_null(value))
        return sqlite3_bind_null(statement, place);
    char *text = json_dumps(value, JSON_COMPACT);
    if (!text)
        return SQLITE_NOMEM;
    return sqlite3_bind_text(statement, place, text, -1, free);
}

static json_t *first_column(sqlite3_stmt *statement)
{
    if (sqlite3_column_type(statement, 0) == SQLITE_INTEGER)
        return json_integer(sqlite3_column_int64(statement, 0));
    const char *text = (const char *)sqlite3_column_text(statement, 0);
    if (!text)
        return json_null();
    if (str_equal(sqlite3_column_name(statement, 0), "doc"))
        return json_loads(text, 0, NULL);
    return json_string(text);
}

static int run_statement(sqlite3_stmt *statement, const json_t *parameters, json_t *rows,
                         struct error *err)
{
    int status;

    for (size_t i = 0; i < json_array_size(parameters); i++) {
        if (bind(statement, (int)i + 1, json_array_get(parameters, i)) != SQLITE_OK)
            return fail(err);
    }
    while ((status = sqlite3_step(statement)) == SQLITE_ROW) {
        if (rows && json_array_append_new(rows, first_column(statement)) < 0)
            return err_set(err, -EIO, DB_FILE ": a record is damaged");
    }
    if (status != SQLITE_DONE)
        return fail(err);
    return 0;
}

static int run_locked(const char *sql, json_t *parameters, json_t *rows, struct error *err)
{
    json_auto_t *owned = parameters;
    sqlite3_stmt *statement = NULL;

    if (!owned)
        return err_set(err, -EINVAL, "the request holds text that is not UTF-8");
    if (sqlite3_prepare_v2(db, sql, -1, &statement, NULL) != SQLITE_OK)
        return fail(err);
    int r = run_statement(statement, owned, rows, err);
    sqlite3_finalize(statement);
    return r;
}

int db_run(const char *sql, json_t *parameters, json_t **ret_rows, struct error *err)
{
    if (ret_rows)
        *ret_rows = json_array();
    pthread_mutex_lock(&lock);
    int r = run_locked(sql, parameters, ret_rows ? *ret_rows : NULL, err);
    pthread_mutex_unlock(&lock);
    return r;
}

int db_run_durably(const char *sql, json_t *parameters, struct error *err)
{
    json_auto_t *owned = parameters;
    struct error ignored;

    pthread_mutex_lock(&lock);
    int r = execute("PRAGMA synchronous = FULL", err);
    if (r == 0)
        r = run_locked(sql, json_incref(owned), NULL, err);
    execute("PRAGMA synchronous = NORMAL", &ignored);
    pthread_mutex_unlock(&lock);
    return r;
}

int db_get(const char *sql, json_t *parameters, json_t **ret_value, struct error *err)
{
    json_auto_t *rows = NULL;

    int r = db_run(sql, parameters, &rows, err);
    *ret_value = r < 0 ? NULL : json_incref(json_array_get(rows, 0));
    return r;
}

int db_count(const char *sql, json_t *parameters, uint64_t *ret_count, struct error *err)
{
    json_auto_t *count = NULL;

    int r = db_get(sql, parameters, &count, err);
    *ret_count = (uint64_t)json_integer_value(count);
    return r;
}

int db_get_record(const char *sql, json_t *parameters, struct record *record, struct error *err)
{
    json_auto_t *doc = NULL;

    record_done(record);
    int r = db_get(sql, parameters, &doc, err);
    if (r < 0 || !doc)
        return r;
    r = record_read(doc, record, err);
    if (r < 0)
        return err_wrap(err, r, DB_FILE);
    return 0;
}

/* Every change goes to the log first, so with this a full disk does not keep a sandbox from ending.
 * Not every file system can do it. */
static void reserve_log(const char *database)
{
    char path[PATH_MAX];

    path_format(path, "%s-wal", database);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0)
        fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, LOG_RESERVE_BYTES);
}

int db_run_and_erase(const char *sql, json_t *parameters, struct error *err)
{
    int r = db_run_durably(sql, parameters, err);
    if (r < 0)
        return r;
    /* SQLite has zeroed the old bytes in their pages, but its log has earlier copies of those. If
     * another program is reading the database just now, they stay until the log is next reused. */
    pthread_mutex_lock(&lock);
    sqlite3_wal_checkpoint_v2(db, "main", SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    reserve_log(sqlite3_db_filename(db, "main"));
    pthread_mutex_unlock(&lock);
    return 0;
}

static int migrate_from(size_t version, struct error *err)
{
    char commit[64];

    snprintf(commit, sizeof(commit), "PRAGMA user_version = %zu; COMMIT", version + 1);
    const char *const steps[] = {"BEGIN", migrations[version], commit};
    for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
        int r = execute(steps[i], err);
        if (r < 0)
            return err_wrap(err, r, "bring the database up to version %zu", version + 1);
    }
    return 0;
}

/* To turn the log on, SQLite would create a journal, which a confined process cannot. An empty
 * database has nothing for a journal to protect. */
static int turn_log_on(struct error *err)
{
    uint64_t pages = 0;

    int r = db_count("PRAGMA page_count", json_array(), &pages, err);
    if (r < 0)
        return r;
    r = pages == 0 ? execute("PRAGMA journal_mode = MEMORY", err) : 0;
    if (r < 0)
        return r;
    return execute("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON", err);
}

static int migrate(const char *path, struct error *err)
{
    uint64_t version = 0;

    int r = db_count("PRAGMA user_version", json_array(), &version, err);
    if (r < 0)
        return r;
    if (version > ARRAY_LEN(migrations))
        return err_set(err, -EPROTONOSUPPORT,
                       "%s is of version %zu, from a later release of Cloche; use that release",
                       path, (size_t)version);
    r = turn_log_on(err);
    if (r < 0)
        return r;
    for (; version < ARRAY_LEN(migrations); version++) {
        r = migrate_from(version, err);
        if (r < 0)
            return r;
    }
    return 0;
}

int db_open(const struct home *home, struct error *err)
{
    char path[PATH_MAX];

    if (path_format(path, "%s/" DB_FILE, home->path) < 0)
        return err_sys(err, "open %s/" DB_FILE, home->path);
    if (sqlite3_open(path, &db) != SQLITE_OK)
        return fail(err);
    int r = migrate(path, err);
    if (r < 0)
        return r;
    r = execute(
        "PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY; PRAGMA secure_delete = ON", err);
    if (r < 0)
        return r;
    r = execute(mirror, err);
    if (r < 0)
        return r;
    reserve_log(path);
    return 0;
}
