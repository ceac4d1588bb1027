/* Quantities as people type and read them. A parser's error shows what would be right. */
#pragma once

#include "base/error.h"

/* 4096, 512M, 512mb, 1.5GiB. Every unit is a power of 1024. */
int parse_size(const char *text, uint64_t *ret_bytes, struct error *err);
/* 90, 90s, 500ms, 2m, 1.5h, 30d. */
int parse_duration(const char *text, uint64_t *ret_ms, struct error *err);
/* 1, 0.5, 2.25, in thousandths. */
int parse_milli(const char *text, uint64_t *ret_milli, struct error *err);
/* A whole number. */
int parse_count(const char *text, uint64_t *ret_count, struct error *err);

struct quantity {
    char text[32];
};

struct quantity format_size(uint64_t bytes);
struct quantity format_duration(uint64_t ms);
