/* Estimates each way to compute a product, in the unit of tasks.h, and takes the cheapest. */
#include "core/runtime/product/glue.h"

#include "core/runtime/product/plan.h"

/* Of each vector that is moved. */
#define READ_COST 1
#define STORE_COST 2
#define COPY_COST 4
#define TRANSPOSE_COST 7

#define LOOP_COST 12 /* Of starting an inner loop. */
#define CALL_COST 60

#define LEVEL1_BYTES (32 << 10)
/* Half the second-level cache of the smallest common cores with such vectors. */
#define B_BLOCK_BYTES (LANES == 16 ? 512 << 10 : 256 << 10)
#define B_KEPT_BYTES (2 << 20)
#define A_CACHED_BYTES (16 << 20)
#define A_SHARED_BYTES (32 << 20)

#define BLOCK_ROWS 96
#define LEAST_ROWS 24 /* That a task should have. */
#define FEW_ROWS (2 * TILE_ROWS)

/* A product's sizes, as its kernels count them. */
typedef struct {
    double rows, columns, steps;
    double row_vectors, column_vectors, step_vectors;
} Extent;

static double count_of(int64_t size, uint64_t unit) {
    return (double)(int64_t)(((uint64_t)size + unit - 1) / unit);
}

static bool holds_words(const Kernels *kernels, const Source *source, int64_t depth) {
    if (source->prologue || kernels->element_bytes * kernels->word_elements != kernels->word_bytes)
        return false;
    return kernels->word_elements == 1 || (source->along && !source->staged && depth % 2 == 0);
}

/* Whether an operand that is read across its runs covers at most `bytes`. */
static bool spans_at_most(const Source *source, int64_t steps, int64_t bytes) {
    int64_t span = steps * source->elements.step;
    return -bytes <= span && span <= bytes;
}

static void cost_a(const Kernels *kernels, Plan *plan, const Extent *size) {
    const Source *a = &plan->a;
    plan->pack_a = !holds_words(kernels, a, plan->depth);
    if (plan->method == METHOD_DOTS)
        plan->pack_a |= !a->along || a->staged;
    else if (plan->method == METHOD_TILES && (!a->along || a->staged))
        plan->pack_a |=
            plan->columns > 2 * LANES && !spans_at_most(a, lesser(plan->depth, 256), LEVEL1_BYTES);
    double vectors = size->rows * size->step_vectors;
    if (!plan->pack_a)
        plan->a_cost = vectors * (a->along ? READ_COST : COPY_COST);
    else if (a->along)
        plan->a_cost = CALL_COST + vectors * COPY_COST + size->rows * LOOP_COST;
    else
        plan->a_cost = CALL_COST + size->row_vectors * size->step_vectors * LANES * TRANSPOSE_COST;
}

/* Packing pays if the tiles read B often, or if its rows would crowd into a few sets of the cache.
 */
static bool should_pack_b(const Kernels *kernels, const Plan *plan) {
    const Source *b = &plan->b;
    if (b->along || b->staged || !holds_words(kernels, b, plan->depth))
        return true;
    if (plan->columns % LANES &&
        plan->columns < 8 * LANES) /* The last vector would be most of it. */
        return true;
    if (plan->rows <= TILE_ROWS)
        return false;
    if (b->elements.step % (plan->depth > 64 && plan->rows > BLOCK_ROWS ? 1024 : 2048) == 0)
        return true;
    if (plan->rows > BLOCK_ROWS)
        return plan->rows > 3 * BLOCK_ROWS || !spans_at_most(b, plan->depth, B_BLOCK_BYTES);
    return plan->rows > 2 * FEW_ROWS && !spans_at_most(b, plan->depth, 2 * B_BLOCK_BYTES);
}

static double cost_tiles(const Kernels *kernels, Plan *plan, const Extent *size) {
    plan->pack_b = should_pack_b(kernels, plan);
    if (plan->pack_b)
        plan->b_cost =
            CALL_COST + (plan->b.along
                             ? size->column_vectors * size->step_vectors * LANES * TRANSPOSE_COST
                             : size->steps * (size->column_vectors * COPY_COST + LOOP_COST));
    else
        plan->b_cost = size->column_vectors * size->steps * READ_COST;

    /* A step of a tile with fewer than eight sums waits for the step before it. */
    double tiles =
        count_of(plan->rows, TILE_ROWS) * count_of(plan->columns * kernels->word_bytes, TILE_BYTES);
    double step = size->rows * size->column_vectors * kernels->multiply_cost;
    return (step > 8 * tiles ? step : 8 * tiles) * size->steps + tiles * LOOP_COST;
}

static double cost_dots(const Kernels *kernels, Plan *plan, const Extent *size) {
    plan->b_cost = size->columns * size->step_vectors * READ_COST;
    double row = size->step_vectors * (4 * kernels->multiply_cost + 1) + 10;
    return count_of(plan->columns, 4) *
           (size->rows * row + count_of(plan->rows, 3) * 3 * LOOP_COST);
}

static double cost_axpys(const Kernels *kernels, Plan *plan, const Extent *size) {
    plan->b_cost = size->column_vectors * size->steps * READ_COST;
    int64_t steps = (int64_t)size->steps;
    int64_t passes = steps / 8 + steps % 8;
    double vector = kernels->multiply_cost + (kernels->element_bytes < 4 ? 0.8 : 0.2);
    double step = size->column_vectors * vector + (plan->columns % LANES ? 4 : 1);
    return size->rows *
           (size->steps * step + (double)passes * (size->column_vectors * STORE_COST + LOOP_COST));
}

OUT_OF_LINE void estimate(const Kernels *kernels, Plan *plan, bool thin) {
    int64_t steps = steps_in(kernels, plan->depth);
    Extent size = {
        (double)plan->rows,          (double)plan->columns,          (double)steps,
        count_of(plan->rows, LANES), count_of(plan->columns, LANES), count_of(steps, LANES)};
    plan->method = !thin ? METHOD_TILES : plan->b.along ? METHOD_DOTS : METHOD_AXPYS;
    plan->pack_b = false;
    cost_a(kernels, plan, &size);
    double cost = plan->method == METHOD_TILES  ? cost_tiles(kernels, plan, &size)
                  : plan->method == METHOD_DOTS ? cost_dots(kernels, plan, &size)
                                                : cost_axpys(kernels, plan, &size);

    /* Each pass over the result: the kernel's own, a transpose, and a copy out of scratch. */
    double pass = size.rows * (size.column_vectors * STORE_COST + LOOP_COST);
    if (plan->swapped && plan->rows > 1)
        cost += pass + size.row_vectors * size.column_vectors * LANES * TRANSPOSE_COST +
                size.columns * (size.row_vectors * STORE_COST + LOOP_COST);
    else
        cost += thin || kernels->element_bytes < 4 ? 2 * pass : pass;
    if (!thin)
        cost += plan->a_cost * (count_of(plan->columns, 256) - 1);
    plan->cost = (cost + plan->a_cost + plan->b_cost + 6 * CALL_COST) * (double)plan->batches;
}

OUT_OF_LINE void swap_operands(Plan *plan) {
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
        estimate(kernels, plan, choice % 2);
        if (choice == 0 || plan->cost < least) {
            least = plan->cost;
            best = choice;
        }
        if (choice % 2)
            swap_operands(plan);
    }
    if (best >= 2)
        swap_operands(plan);
    estimate(kernels, plan, best % 2);
}

/* Tasks would each pack A again, if the result is wide or is cut into many blocks. */
static void consider_sharing_a(const Kernels *kernels, Plan *plan) {
    int64_t steps = steps_in(kernels, plan->depth);
    bool wide = plan->columns * lesser(steps, 256) > B_BLOCK_BYTES / kernels->word_bytes;
    bool cut = plan->cost >= LONG_COST && plan->rows < MANY_TASKS * LEAST_ROWS &&
               plan->columns > 128 && steps > 128;
    plan->share_a = plan->method == METHOD_TILES && plan->pack_a && plan->batches == 1 &&
                    (wide || cut) && plan->cost >= 4 * TASK_COST &&
                    plan->rows * steps <= A_SHARED_BYTES / kernels->word_bytes;
    if (!plan->share_a)
        return;
    plan->pack_a = false;
    plan->a_cost = (double)plan->rows * count_of(steps, LANES) * COPY_COST;
}

/* The size of `blocks` equal blocks, in multiples of two vectors so that no pair is parted. */
static int64_t depth_of_blocks(int64_t depth, int64_t blocks) {
    return blocks <= 1 ? depth : round_up(divide_up(depth, blocks), 2 * LANES);
}

/* The fewest columns that a task should have: B is read in runs of its columns unless `along`. */
static int64_t least_columns(const Plan *plan) {
    if (plan->method == METHOD_DOTS)
        return LANES;
    if (plan->method == METHOD_AXPYS)
        return 1024;
    return plan->b.along || plan->rows > BLOCK_ROWS ? 64 : 256;
}

/* Splits the inner axis where the result alone has too few blocks that are worth a task. */
static void split_depth(Plan *plan) {
    int64_t wanted = tasks_worth_sums(plan->cost);
    int64_t parts = 1;
    if (wanted > 1) {
        int64_t blocks = plan->batches * divide_up(plan->rows, LEAST_ROWS) *
                         divide_up(plan->columns, least_columns(plan));
        int64_t least_depth = plan->rows <= FEW_ROWS && !plan->b.along ? 32 : 256;
        /* Two workers on a small, deep product would otherwise both read one whole operand. */
        if (plan->batches == 1 && blocks < MANY_TASKS &&
            plan->depth > greater(1024, 10 * greater(plan->rows, plan->columns)))
            parts = 2;
        while (parts * blocks < wanted && 2 * parts * least_depth <= plan->depth)
            parts *= 2;
    }
    plan->part_depth = depth_of_blocks(plan->depth, parts);
    plan->parts = parts > 1 ? divide_up(plan->depth, plan->part_depth) : 1;
}

/* How deep a block of B is, in steps of 32-bit words. The deeper, the narrower. */
static int64_t tile_steps(const Kernels *kernels, const Plan *plan) {
    /* With few rows the time goes into fetching B, which long runs do best. */
    if (!plan->b.along && plan->rows <= BLOCK_ROWS && !plan->b.staged &&
        !spans_at_most(&plan->b, plan->depth, 2 * B_BLOCK_BYTES) && plan->columns > 256)
        return plan->pack_b ? 64 : 32;
    bool along = plan->a.along || plan->share_a;
    if (!along && !plan->pack_a)
        return 128;

    /* A passes once for each block of columns, which is cheap only if it is near and in place. */
    int64_t steps = B_BLOCK_BYTES / 4 / lesser(round_up(plan->columns, 64), 256);
    if (!plan->pack_a && (plan->b.along || plan->rows > BLOCK_ROWS))
        steps *= plan->rows * plan->depth <= A_CACHED_BYTES / kernels->element_bytes ? 4 : 2;
    return lesser(steps, along ? 1024 : 256) / 64 * 64;
}

static void choose_blocks(const Kernels *kernels, Plan *plan) {
    int64_t steps = 256;
    if (plan->method == METHOD_TILES)
        steps = tile_steps(kernels, plan) * 4 / kernels->word_bytes;
    else if (plan->method == METHOD_DOTS)
        steps = plan->b.staged ? 512 : 2048;
    int64_t most = greater(steps * kernels->word_elements, 2 * LANES);
    plan->depth_block = depth_of_blocks(plan->part_depth, divide_up(plan->part_depth, most));

    int64_t rows = BLOCK_ROWS;
    int64_t columns = plan->method == METHOD_DOTS ? 256 : 2048;
    plan->keep_b = false;
    if (plan->method == METHOD_TILES) {
        int64_t block_steps = greater(steps_in(kernels, plan->depth_block), 64);
        columns = B_BLOCK_BYTES / (block_steps * kernels->word_bytes) / STAGED_LINES * STAGED_LINES;
        int64_t kept = lesser(columns, plan->columns) * steps_in(kernels, plan->part_depth);
        plan->keep_b = plan->pack_b && kept <= B_KEPT_BYTES / kernels->word_bytes;
        if (plan->pack_b && !plan->keep_b)
            rows *= 3;
    }
    plan->most_rows = lesser(rows, plan->rows);
    plan->most_columns = lesser(columns, plan->columns);
}

OUT_OF_LINE Source operand_source(const Kernels *kernels, const RoutineCall *call, int operand) {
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

/* Finds how many matrices lie evenly in all three tensors, counting from the innermost axis. */
static void find_run(const KilnView *views, Plan *plan) {
    plan->run = 1;
    for (int axis = views->rank - 3; axis >= 0; axis--) {
        for (int i = 0; i < 3 && views->sizes[axis] > 1; i++) {
            if (plan->run == 1)
                plan->next[i] = views[i].strides[axis];
            else if (views[i].strides[axis] != plan->run * plan->next[i])
                return;
        }
        plan->run *= views->sizes[axis];
    }
}

/* Gives each matrix a lane, if that is cheaper than the method chosen so far. */
static void consider_lanes(const Kernels *kernels, const RoutineCall *call, Plan *plan,
                           double elements) {
    plan->next[0] = plan->next[1] = plan->next[2] = 0;
    if (plan->batches < LANES || call->epilogue || call->prologues[0] || call->prologues[1] ||
        !plan->depth || greater(plan->rows, plan->columns) * plan->depth > TINY_ELEMENTS)
        return;
    find_run(call->operands, plan);
    int64_t sums = plan->rows * plan->columns;
    int64_t groups = plan->batches / plan->run * (plan->run / LANES + plan->run % LANES);
    double cost = (double)groups * (elements * LANES * 3 + (double)(sums * LOOP_COST) +
                                    (double)(sums * plan->depth * 2 * kernels->multiply_cost));
    if (cost >= plan->cost)
        return;
    if (plan->swapped)
        swap_operands(plan);
    plan->method = METHOD_LANES;
    plan->cost = cost;
}

bool plan_product(const Kernels *kernels, const RoutineCall *call, Plan *plan) {
    const KilnView *a = &call->operands[0];
    int rank = a->rank;
    plan->batches = batch_count(a, rank - 2);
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
    consider_lanes(kernels, call, plan, elements);
    plan->cost += memory_cost(elements * (double)plan->batches * kernels->element_bytes);
    consider_sharing_a(kernels, plan);
    split_depth(plan);
    choose_blocks(kernels, plan);
    return true;
}

/* When two cores write parts of the same rows, each prefetches the other's, up to a page of them.
 */
static double seam_cost(int64_t rows, int64_t columns) {
    return (double)rows * (double)lesser(columns, 1024) * 12 / LANES;
}

/* Workers form a grid over the result. Each grid column reads all of A, each grid row all of B. */
static int64_t grid_columns(const Plan *plan, const Partition *partition, int64_t workers) {
    double column_cost = plan->a_cost + (plan->swapped ? 0 : seam_cost(plan->rows, plan->columns));
    double row_cost = plan->b_cost + (plan->swapped ? seam_cost(plan->columns, plan->rows) : 0);
    int64_t columns = 1;
    while (columns < workers && 2 * columns <= partition->columns.units) {
        bool enough_rows = partition->rows.units * columns >= 2 * workers;
        if (enough_rows &&
            column_cost * (double)(2 * columns * columns) >= row_cost * (double)workers)
            break;
        columns *= 2;
    }
    return lesser(columns, workers);
}

/* Cuts each matrix for the workers that share it, into `tasks` if that is cheap or if it `must`. */
static void cut_matrix(const Plan *plan, Partition *partition, int64_t sharers, int64_t tasks,
                       bool must) {
    Cut *rows = &partition->rows;
    Cut *columns = &partition->columns;
    int64_t grid = grid_columns(plan, partition, sharers);
    int64_t bands = divide_up(sharers, grid);
    int64_t most_columns = plan->columns / least_columns(plan);
    cut_finer(columns, 1, grid);
    cut_finer(rows, 1, bands);

    /* More blocks of columns are free if A is small and in place; of rows, if B stays packed. */
    if (!plan->pack_a && bands == 1 && (rows->blocks == 1 || !plan->keep_b))
        cut_finer(columns, lesser(divide_up(tasks, rows->blocks), most_columns), grid);
    if (must || rows->blocks > 1) {
        bool short_runs = !must && !plan->a.along && !plan->share_a;
        int64_t most_rows = plan->rows / (short_runs ? 2 * LEAST_ROWS : LEAST_ROWS);
        cut_finer(rows, lesser(divide_up(tasks, columns->blocks), most_rows), bands);
    }

    int64_t needed = must ? tasks : sharers;
    cut_finer(columns, lesser(divide_up(needed, rows->blocks), most_columns), 1);
    cut_finer(rows, divide_up(needed, columns->blocks), bands);
    cut_finer(columns, divide_up(needed, rows->blocks), 1);
    while (rows->blocks % bands)
        bands--;
    partition->bands = bands;
}

Partition partition_product(const Kernels *kernels, const Plan *plan, int32_t workers) {
    /* Rows that become a vector axis, in a transpose, are cut at whole vectors. */
    int64_t row_unit = plan->swapped || (plan->pack_a && !plan->a.along) ? LANES : TILE_ROWS;
    int64_t column_unit = plan->method == METHOD_DOTS ? LANES : tile_columns(kernels);
    Partition partition = {.batches = {plan->batches, 1, plan->batches, 1},
                           .columns = cut_axis(plan->columns, column_unit, plan->most_columns),
                           .rows = cut_axis(plan->rows, row_unit, plan->most_rows),
                           .bands = 1,
                           .workers = workers_worth(plan->cost, workers)};
    if (plan->method == METHOD_LANES) {
        partition.batches = cut_axis(plan->batches, LANES, plan->batches);
        cut_finer(&partition.batches, tasks_worth(plan->cost, partition.workers), 1);
    } else if (partition.workers > 1) {
        int64_t tasks = tasks_worth(plan->cost, partition.workers);
        cut_finer(&partition.batches, tasks, 1);
        int64_t matrices = partition.batches.blocks * plan->parts;
        cut_matrix(plan, &partition, divide_up(partition.workers, matrices),
                   divide_up(tasks, matrices), tasks >= MANY_TASKS);
    }
    return partition;
}
