/* libkiln inside a program whose locale writes 0,5 for a half. */
#include "tests/integration/library/support.h"

#include <locale.h>
#include <stdlib.h>

TestSuite(locale, .init = use_test_daemon, .fini = free_all);

Test(locale, numbers_keep_their_decimal_point) {
    setenv("LOCPATH", TEST_LOCALES, 1);
    cr_assert(setlocale(LC_ALL, "de_DE") && !strcmp(localeconv()->decimal_point, ","));
    setenv("KILN_TIMEOUT", "300.5", 1);
    const char *text = "input x: f32[n]\ny = mul(x, 2.5)\noutput y\n";
    char *printed = NULL;
    SUCCEEDS(kiln_graph_print(graph_of(text), &printed, &error));
    cr_expect_str_eq(printed, text);
    kiln_free(printed);

    float data[] = {3};
    float result[1];
    DLTensor x = vector(data, AXES(1));
    DLTensor y = vector(result, AXES(1));
    SUCCEEDS(kiln_run_into(program_of(text), &x, 1, &y, 1, NULL, &error));
    cr_expect_eq(result[0], 7.5F);
    cr_expect_str_eq(localeconv()->decimal_point, ",");
    setlocale(LC_ALL, "C");
}
