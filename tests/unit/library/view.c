/* Copies and overlap tests on random views, against element-by-element answers. */
#include "client/lib/view.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

enum {
    RANK = 3,
    MEMORY = 1 << 18
};

typedef struct {
    KilnView view;
    int64_t sizes[RANK];
    int64_t strides[RANK];
} Sample;

static unsigned short seed[3] = {4, 5, 6};
static char memory[MEMORY];

static int below(int limit) {
    return (int)(nrand48(seed) % limit);
}

static int64_t count_of(const KilnView *view) {
    return view->sizes[0] * view->sizes[1] * view->sizes[2];
}

static char *element_of(const KilnView *view, int64_t index) {
    int64_t offset = 0;
    for (int axis = RANK - 1; axis >= 0; index /= view->sizes[axis--])
        offset += index % view->sizes[axis] * view->strides[axis];
    return (char *)view->data + offset * (int64_t)kiln_dtype_size(view->dtype);
}

static void place(Sample *sample, char *lowest, KilnDType dtype) {
    sample->view = (KilnView){NULL, dtype, RANK, sample->sizes, sample->strides};
    Extent extent;
    cr_assert(view_extent(&sample->view, &extent));
    sample->view.data = lowest - extent.low;
}

/* Permuted, with gaps, and with some axes reversed. */
static void lay_out_without_overlap(Sample *sample) {
    int first = below(RANK);
    int step = 1 + below(2);
    int64_t stride = 1;
    for (int i = 0; i < RANK; i++) {
        int axis = (first + i * step) % RANK;
        stride += below(4) == 0;
        sample->strides[axis] = below(4) ? stride : -stride;
        stride *= sample->sizes[axis] ? sample->sizes[axis] : 1;
    }
}

Test(view, copies_move_every_element_and_nothing_else) {
    static char source[MEMORY];
    static char expected[MEMORY];
    for (int i = 0; i < MEMORY; i++)
        source[i] = (char)below(256);
    for (int round = 0; round < 300; round++) {
        Sample to;
        Sample from;
        int short_axis = below(RANK);
        for (int axis = 0; axis < RANK; axis++)
            to.sizes[axis] = from.sizes[axis] = below(axis == short_axis ? 4 : 40);
        KilnDType dtype = (KilnDType)below(KILN_DTYPE_COUNT);
        lay_out_without_overlap(&to);
        lay_out_without_overlap(&from);
        from.strides[below(RANK)] *= below(4) != 0;
        place(&to, memory + below(8), dtype);
        place(&from, source + below(8), dtype);
        cr_assert_not(view_may_overlap_itself(&to.view));
        for (int64_t i = 0; i < count_of(&to.view); i++)
            memcpy(expected + (element_of(&to.view, i) - memory), element_of(&from.view, i),
                   kiln_dtype_size(dtype));
        view_copy(&to.view, &from.view);
        cr_assert(!memcmp(memory, expected, MEMORY), "round %d", round);
    }
}

static bool elements_meet(const KilnView *left, const KilnView *right) {
    for (int64_t i = 0; i < count_of(left); i++)
        for (int64_t j = 0; j < count_of(right); j++)
            if ((left != right || i != j) &&
                element_of(left, i) < element_of(right, j) + kiln_dtype_size(right->dtype) &&
                element_of(right, j) < element_of(left, i) + kiln_dtype_size(left->dtype))
                return true;
    return false;
}

Test(view, no_overlap_is_missed) {
    int missed = 0;
    for (int round = 0; round < 20000; round++) {
        Sample pair[2];
        for (int i = 0; i < 2; i++) {
            for (int axis = 0; axis < RANK; axis++) {
                pair[i].sizes[axis] = below(20) ? 1 + below(3) : 0;
                pair[i].strides[axis] = (below(7) - 2) * (below(2) ? 1 : 4);
            }
            place(&pair[i], memory + below(64), below(2) ? KILN_F32 : KILN_I16);
        }
        const KilnView *first = &pair[0].view;
        missed += !view_may_overlap_itself(first) && elements_meet(first, first);
        missed += !views_may_overlap(first, &pair[1].view) && elements_meet(first, &pair[1].view);
    }
    cr_assert_eq(missed, 0);
}

Test(view, column_ranges_of_one_matrix_are_apart) {
    float matrix[5][8];
    KilnView left = {matrix, KILN_F32, 2, (int64_t[]){5, 4}, (int64_t[]){8, 1}};
    KilnView right = left;
    right.data = &matrix[0][4];
    cr_assert_not(views_may_overlap(&left, &right));
    right.data = &matrix[0][3];
    cr_assert(views_may_overlap(&left, &right));
}

Test(view, absurd_sizes_have_no_extent) {
    Extent extent;
    const int64_t cases[][2] = {{-1, 1}, {INT64_MAX, 1}, {3, INT64_MIN}, {1L << 55, 1}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        cr_expect_not(view_extent(&(KilnView){NULL, KILN_F64, 1, cases[i], cases[i] + 1}, &extent));
}
