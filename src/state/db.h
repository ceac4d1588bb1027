/* The server's records, in SQLite. One connection, which any thread may use. */
#pragma once

#include "base/paths.h"
#include "state/record.h"

#define DB_FILE "state.db"

/* Creates it, or brings it up to this release's version. A later one is refused and left alone. */
int db_open(const struct home *home, struct error *err);

/* Runs one statement, and releases `parameters`, an array. `ret_rows` gets each row's first column,
 * and may be NULL. Objects go in as JSON text, and come out of a column named "doc". */
int db_run(const char *sql, json_t *parameters, json_t **ret_rows, struct error *err);
/* The same, on disk when it returns. Other changes outlast the server, but maybe not the host. */
int db_run_durably(const char *sql, json_t *parameters, struct error *err);
/* The same, and what it deletes or replaces is then in none of the database's files. */
int db_run_and_erase(const char *sql, json_t *parameters, struct error *err);

/* `ret_value` gets the first row's first column, or NULL if there is no row. */
int db_get(const char *sql, json_t *parameters, json_t **ret_value, struct error *err);
/* The same for a number, which is 0 if there is no row. */
int db_count(const char *sql, json_t *parameters, uint64_t *ret_count, struct error *err);
/* The same for a record, which is RECORD_NONE if there is no row. */
int db_get_record(const char *sql, json_t *parameters, struct record *record, struct error *err);
