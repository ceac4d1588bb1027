/* E2B's filesystem.Filesystem service, less watching. It acts as root, and gives what it makes to
 * the call's user. */
#pragma once

#include "guest/envd/call.h"

#define METADATA_PREFIX "user.e2b." /* of the extended attributes that hold a file's metadata */
/* Of the name that a file has while it is being uploaded. Lists, watchers and saves leave it out.
 */
#define DRAFT_PREFIX ".cloche-upload-"

int entries_stat(struct call *call, struct error *err);
int entries_make_dir(struct call *call, struct error *err);
/* {"path", "source"}: a symbolic link to `source`, in place of any file or link. */
int entries_make_link(struct call *call, struct error *err);
int entries_move(struct call *call, struct error *err);
int entries_remove(struct call *call, struct error *err);
int entries_list(struct call *call, struct error *err);

/* An EntryInfo, or NULL with errno set. */
json_t *entry_describe(const char *path);
/* An object, or NULL if the file has none. */
json_t *entry_metadata(const char *path);
/* Makes the folders above `path`. */
int entry_make_parents(const struct call *call, char *path, struct error *err);
/* `mode` may be NULL. A folder that exists is -EEXIST, and is left as it is. */
int entry_make_folder(const struct call *call, const char *path, const uint32_t *mode,
                      struct error *err);
int entry_make_link(const struct call *call, const char *path, const char *target,
                    struct error *err);
/* Opens the folder that the request's "path" names. */
int entry_open_folder(const struct call *call, char path[PATH_MAX], struct error *err);
