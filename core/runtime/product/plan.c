/* Estimates each way to compute a product, in the unit of tasks.h, and takes the cheapest. */
#include "core/runtime/product/plan.h"

/* The cost of each vector that is read and written again. */
#define READ_COST 1.0
#define COPY_COST TUNE(COPY_COST, 4.0)
#define TRANSPOSE_COST TUNE(TRANSPOSE_COST, 6.0)
#define REDUCE_COST TUNE(REDUCE_COST, 7.0) /* Of adding up a vector's lanes. */
#define CALL_COST 40.0

#define LEVEL1_BYTES (32 << 10)
/* Half the second-level cache of the smallest common cores with such vectors. */
#define B_BLOCK_BYTES TUNE(B_BLOCK_BYTES, (LANES == 16 ? 512 << 10 : 256 << 10))
#define B_KEPT_BYTES TUNE(B_KEPT_BYTES, 2 << 20)

static double larger(double a, double b) {
    return a > b ? a : b;
}

static double vectors_in(int64_t count) {
    return (double)divide_up(count, LANES);
}

static bool holds_words(const Kernels *kernels, const Source *source, int64_t depth) {
    if (source->prologue || kernels->element_bytes * kernels->word_elements != kernels->word_bytes)
        return false;
    return kernels->word_elements == 1 || (source->along && !source->staged && depth % 2 == 0);
}

static double pack_cost(const Source *source, int64_t lines, int64_t steps, bool transposing) {
    if (transposing)
        return vectors_in(lines) * vectors_in(steps) * LANES * TRANSPOSE_COST;
    return COPY_COST *
           (source->along ? vectors_in(steps) * (double)lines : vectors_in(lines) * (double)steps);
}

/* Reading down a column is cheap while its cache lines stay in the first level. */
static bool stays_close(int64_t stride, int64_t steps) {
    int64_t span = lesser(steps, 256) * stride;
    return -LEVEL1_BYTES <= span && span <= LEVEL1_BYTES;
}

static void cost_a(const Kernels *kernels, Plan *plan, int64_t steps) {
    const Source *a = &plan->a;
    plan->pack_a = !holds_words(kernels, a, plan->depth);
    if (!a->along || a->staged)
        plan->pack_a |= plan->method == METHOD_DOTS ||
                        (plan->method == METHOD_TILES && !stays_close(a->elements.step, steps));
    plan->pack_a |= TUNE(PACK_A, 0);
    plan->a_cost = plan->pack_a ? pack_cost(a, plan->rows, steps, !a->along) + CALL_COST
                                : (double)plan->rows * (double)steps * READ_COST / LANES;
}

static double cost_tiles(const Kernels *kernels, Plan *plan, int64_t steps) {
    const Source *b = &plan->b;
    bool in_place = !b->along && !b->staged && holds_words(kernels, b, plan->depth) &&
                    plan->columns >= LANES && stays_close(b->elements.step, steps) &&
                    plan->rows <= TUNE(DIRECT_ROWS, 16 * TILE_ROWS);
    plan->pack_b = !in_place && !TUNE(DIRECT_B, 0);
    plan->b_cost = in_place ? vectors_in(plan->columns) * (double)steps * READ_COST
                            : pack_cost(b, plan->columns, steps, b->along) + CALL_COST;
    /* A step of a tile with fewer than eight sums waits for the step before it. */
    double tiles = (double)divide_up(plan->rows, TILE_ROWS) *
                   (double)divide_up(plan->columns * kernels->word_bytes, TILE_BYTES);
    double vectors = (double)plan->rows * vectors_in(plan->columns);
    double step = larger(vectors * kernels->multiply_cost, tiles * 8);
    return step * (double)steps + vectors * 2 + tiles * 8;
}

static double cost_dots(const Kernels *kernels, Plan *plan, int64_t steps) {
    plan->b_cost = (double)plan->columns * vectors_in(steps) * READ_COST;
    double sums = (double)plan->rows * (double)plan->columns;
    return sums * (vectors_in(steps) * kernels->multiply_cost * TUNE(DOT, 1.15) + REDUCE_COST);
}

static double cost_axpys(const Kernels *kernels, Plan *plan, int64_t steps) {
    plan->b_cost = vectors_in(plan->columns) * (double)steps * READ_COST;
    return (double)plan->rows * (double)steps *
           (vectors_in(plan->columns) * (kernels->multiply_cost + TUNE(AXPY, 0.6)) + 4);
}

static void estimate(const Kernels *kernels, Plan *plan) {
    int64_t steps = steps_in(kernels, plan->depth);
    cost_a(kernels, plan, steps);
    plan->pack_b = false;
    double cost = plan->method == METHOD_TILES  ? cost_tiles(kernels, plan, steps)
                  : plan->method == METHOD_DOTS ? cost_dots(kernels, plan, steps)
                                                : cost_axpys(kernels, plan, steps);
    if (plan->swapped && plan->rows > 1)
        cost += vectors_in(plan->rows) * vectors_in(plan->columns) * LANES * TRANSPOSE_COST +
                vectors_in(plan->rows) * (double)plan->columns * COPY_COST;
    plan->cost = (cost + plan->a_cost + plan->b_cost + 4 * CALL_COST) * (double)plan->batches;
}

static void swap_operands(Plan *plan) {
    Source a = plan->a;
    int64_t rows = plan->rows;
    plan->a = plan->b;
    plan->b = a;
    plan->rows = plan->columns;
    plan->columns = rows;
    plan->swapped = !plan->swapped;
}

/* Tries tiles and the thin kernel that suits B's layout, on the product and on its transpose. */
static void choose_method(const Kernels *kernels, Plan *plan) {
    double least = 0;
    int best = 0;
    for (int choice = 0; choice < 4 && plan->depth > 0; choice++) {
        plan->method = choice % 2 == 0 ? METHOD_TILES : plan->b.along ? METHOD_DOTS : METHOD_AXPYS;
        estimate(kernels, plan);
        if (choice == 0 || plan->cost < least) {
            least = plan->cost;
            best = choice;
        }
        if (choice % 2)
            swap_operands(plan);
    }
    best = TUNE(CHOICE, best);
    if (best >= 2)
        swap_operands(plan);
    plan->method = best % 2 == 0 ? METHOD_TILES : plan->b.along ? METHOD_DOTS : METHOD_AXPYS;
    estimate(kernels, plan);
}

/* The size of equal blocks of at most about `most`, in multiples of two vectors. */
static int64_t even_depth(int64_t depth, int64_t most) {
    return depth <= most ? depth : round_up(divide_up(depth, divide_up(depth, most)), 2 * LANES);
}

/* Splits the inner axis where the result alone has too few blocks that are worth a task. */
static void split_depth(Plan *plan) {
    plan->parts = 1;
    plan->part_depth = plan->depth;
    int64_t wanted = tasks_worth_sums(plan->cost);
    if (wanted == 1)
        return;
    static const int16_t least_columns[] = {
        [METHOD_TILES] = 64, [METHOD_DOTS] = 16, [METHOD_AXPYS] = 1024};
    int64_t blocks = plan->batches * divide_up(plan->rows, 4 * TILE_ROWS) *
                     divide_up(plan->columns, least_columns[plan->method]);
    int64_t least_depth = plan->method == METHOD_AXPYS ? 32 : 256;
    int64_t parts = 1;
    while (parts * blocks < wanted && 2 * parts * least_depth <= plan->depth)
        parts *= 2;
    parts = TUNE(PARTS, parts);
    if (parts == 1)
        return;
    plan->part_depth = divide_up(divide_up(plan->depth, parts), 2 * LANES) * 2 * LANES;
    plan->parts = divide_up(plan->depth, plan->part_depth);
}

/* Deep blocks of B are narrow, so A passes more often: that is cheap only if A is near and in
 * place. */
static int64_t tile_steps(const Kernels *kernels, const Plan *plan) {
    int64_t steps = B_BLOCK_BYTES / 256 / greater(lesser(plan->columns / 64, 4), 1);
    if (!plan->pack_a && plan->a.along)
        steps *= plan->rows * plan->depth <= (8 << 20) / kernels->element_bytes ? 4 : 2;
    return lesser(steps, 1024) / 64 * 256 / kernels->word_bytes;
}

static void choose_blocks(const Kernels *kernels, Plan *plan) {
    int64_t steps;
    if (plan->method == METHOD_TILES)
        steps = TUNE(KC, tile_steps(kernels, plan));
    else if (plan->method == METHOD_DOTS)
        steps = plan->b.staged ? 512 : 2048;
    else
        steps = 256;
    plan->depth_block = even_depth(plan->part_depth, steps * kernels->word_elements);

    int64_t rows = 48;
    int64_t columns = plan->method == METHOD_DOTS ? 256 : 2048;
    plan->keep_b = false;
    if (plan->method == METHOD_TILES) {
        int64_t block_steps = greater(steps_in(kernels, plan->depth_block), 64);
        columns = B_BLOCK_BYTES / (block_steps * kernels->word_bytes) / STAGED_LINES * STAGED_LINES;
        int64_t kept = lesser(columns, plan->columns) * steps_in(kernels, plan->part_depth);
        plan->keep_b = plan->pack_b && kept <= B_KEPT_BYTES / kernels->word_bytes;
        rows = plan->pack_b && !plan->keep_b ? 288 : TUNE(MC, 96);
    }
    plan->most_rows = lesser(rows, plan->rows);
    plan->most_columns = lesser(columns, plan->columns);
}

static Source operand_source(const Kernels *kernels, const RoutineCall *call, int operand) {
    const KilnView *view = &call->operands[operand];
    int line_axis = view->rank - 2 + operand;
    int depth_axis = view->rank - 1 - operand;
    Source source = source_of(kernels, view->data, view->sizes[line_axis], view->strides[line_axis],
                              view->sizes[depth_axis], view->strides[depth_axis]);
    source.prologue = call->prologues[operand];
    if (source.prologue) {
        source.along = (view->strides[view->rank - 1] == 1) == (operand == 0);
        source.staged = true;
    }
    return source;
}

bool plan_product(const Kernels *kernels, const RoutineCall *call, Plan *plan) {
    const KilnView *a = &call->operands[0];
    int rank = a->rank;
    plan->batches = 1;
    for (int axis = 0; axis < rank - 2; axis++)
        plan->batches *= a->sizes[axis];
    plan->rows = a->sizes[rank - 2];
    plan->depth = a->sizes[rank - 1];
    plan->columns = call->operands[1].sizes[rank - 1];
    if (!plan->batches || !plan->rows || !plan->columns)
        return false;
    plan->swapped = false;
    plan->a = operand_source(kernels, call, 0);
    plan->b = operand_source(kernels, call, 1);
    choose_method(kernels, plan);
    double elements = (double)plan->depth * (double)(plan->rows + plan->columns) +
                      (double)plan->rows * (double)plan->columns;
    plan->cost += memory_cost(elements * (double)plan->batches * kernels->element_bytes);
    split_depth(plan);
    choose_blocks(kernels, plan);
    return true;
}

/* Workers form a grid over the result. Each grid column reads all of A, each grid row all of B. */
static int64_t grid_columns(const Plan *plan, const Partition *partition, int64_t workers) {
    int64_t columns = 1;
    while (columns < workers) {
        double more_a = plan->a_cost * (double)columns;
        double less_b = plan->b_cost * (double)workers / (double)(2 * columns);
        if (more_a >= less_b && partition->rows.units * columns >= 2 * workers)
            break;
        columns *= 2;
    }
    return lesser(columns, workers);
}

Partition partition_product(const Kernels *kernels, const Plan *plan, int32_t workers) {
    /* Rows that become a vector axis, in a transpose, are cut at whole vectors. */
    int64_t row_unit = plan->swapped || (plan->pack_a && !plan->a.along) ? LANES : TILE_ROWS;
    int64_t column_unit = plan->method == METHOD_DOTS ? LANES : tile_columns(kernels);
    Partition partition = {.batches = {plan->batches, 1, plan->batches, 1},
                           .columns = cut_axis(plan->columns, column_unit, plan->most_columns),
                           .rows = cut_axis(plan->rows, row_unit, plan->most_rows)};
    double cost = plan->cost;
    workers = partition.workers = workers_worth(cost, workers);
    if (workers == 1)
        return partition;

    int64_t tasks = tasks_worth(cost, workers);
    cut_finer(&partition.batches, tasks, 1);
    int64_t matrices = partition.batches.blocks * plan->parts;
    int64_t sharers = divide_up(workers, matrices);
    tasks = divide_up(tasks, matrices);

    /* Cutting rows finer is free while B stays packed; cutting columns, while A is not packed. */
    bool rows_are_free = plan->method == METHOD_TILES && (plan->keep_b || !plan->pack_b);
    int64_t columns = grid_columns(plan, &partition, sharers);
    cut_finer(&partition.columns, 1, columns);
    if (!rows_are_free)
        cut_finer(&partition.columns, divide_up(tasks, partition.rows.blocks), columns);
    int64_t odd_sharers = partition.columns.blocks % sharers ? divide_up(sharers, columns) : 1;
    cut_finer(&partition.rows, divide_up(tasks, partition.columns.blocks), odd_sharers);
    cut_finer(&partition.columns, divide_up(tasks, partition.rows.blocks), 1);
    return partition;
}
