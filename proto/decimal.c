/* libc's conversions, held to the C locale. */
#include "proto/decimal.h"

#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static locale_t open_c_locale(Arena *arena) {
    locale_t locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!locale)
        arena_fail(arena, KILN_ERROR_SYSTEM, "out of memory");
    return locale;
}

double decimal_parse(Arena *arena, const char *digits, size_t length) {
    const char *terminated = memcpy(arena_alloc(arena, length + 1, 1), digits, length);
    locale_t locale = open_c_locale(arena);
    double value = strtod_l(terminated, NULL, locale);
    freelocale(locale);
    return value;
}

void decimal_print(Text *text, double value) {
    char digits[32];
    locale_t locale = open_c_locale(text->arena);
    locale_t previous = uselocale(locale);
    for (int precision = DBL_DIG; precision <= DBL_DECIMAL_DIG; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (strtod(digits, NULL) == value)
            break;
    }
    uselocale(previous);
    freelocale(locale);
    text_print(text, "%s%s", digits, isfinite(value) && !strpbrk(digits, ".e") ? ".0" : "");
}
