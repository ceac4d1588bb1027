/* Jansson, as Cloche uses it: versioned files, and text that may not be UTF-8. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* Loads an object whose "version" is `version`. Any other version is -EPROTONOSUPPORT. */
int json_load_versioned(int dir_fd, const char *name, int version, json_t **ret, struct error *err);
/* Writes a file whose name must be free, and returns its descriptor. */
int json_create(int dir_fd, const char *name, const json_t *value, struct error *err);
/* The same, but it syncs and closes the file. The caller publishes it, by renaming its folder. */
int json_save(int dir_fd, const char *name, const json_t *value, struct error *err);

/* Sets `key` to the bytes as text. Where that loses any, `key`_base64 has them all. */
int json_set_bytes(json_t *object, const char *key, const void *data, size_t len);

/* A string, with U+FFFD in place of what is not UTF-8. */
json_t *json_text(const char *text);
/* The member's text, or `otherwise`. */
const char *json_get_text(const json_t *object, const char *key, const char *otherwise);
/* The item's text, or "". */
const char *json_text_at(const json_t *array, size_t index);
json_int_t json_get_int(const json_t *object, const char *key);
/* For an object of counts, which has no member for a count of zero. */
void json_add_to_count(json_t *counts, const char *key, int change);

#define JSON_NESTING_MAX 16
/* For a thread with a small stack, before it parses the text, which is by recursion. */
bool json_is_shallow(const char *text);

/* Prints one line of ASCII on standard output. */
int json_print(const json_t *value, struct error *err);
