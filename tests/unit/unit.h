/* cmocka, with the headers that it expects to come first. */
#pragma once

#include "base/util.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))
