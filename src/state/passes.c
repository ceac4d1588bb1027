#include "state/passes.h"

#include "state/db.h"

int passes_add(const char *name, json_t *pass, struct error *err)
{
    return db_run_durably("INSERT INTO passes VALUES (?, ?)", json_pack("[s, O]", name, pass), err);
}

int passes_find(const char *name, json_t **ret_pass, struct error *err)
{
    return db_get("SELECT doc FROM passes WHERE name = ?", json_pack("[s]", name), ret_pass, err);
}

/* The first statement decides who gets it, and the second waits for the disk. */
int passes_take(const char *name, json_t **ret_pass, struct error *err)
{
    int r = db_get("UPDATE passes SET name = name || ' taken' WHERE name = ? RETURNING doc",
                   json_pack("[s]", name), ret_pass, err);

    if (r < 0 || !*ret_pass)
        return r;
    return db_run_durably("DELETE FROM passes WHERE name = ? || ' taken'", json_pack("[s]", name),
                          err);
}

int passes_trim(const char *prefix, size_t kept, struct error *err)
{
    return db_run_durably("DELETE FROM passes WHERE rowid IN (SELECT rowid FROM passes "
                          "WHERE name GLOB ? || '*' ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                          json_pack("[s, I]", prefix, (json_int_t)kept), err);
}
