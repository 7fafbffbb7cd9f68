/* Drives a product: each task sums one block of the result and hands it on while it is hot.
 *
 * A block of B stays packed in the second-level cache while rows of A stream past it. The tiles
 * broadcast A from wherever it lies, so A is packed only to convert or to transpose it. */
#include "core/runtime/product/glue.h"

#include "core/runtime/product/product.h"

#include "core/runtime/product/plan.h"

/* Scratch holds any partial sums, any shared copy of A, and then each worker's area. */
typedef struct {
    int64_t partial_row, shared_a, shared_bytes;
    int64_t a, b, staging, sums, transposed; /* In a worker's area, which opens with a KeptBlock. */
    int64_t b_block_bytes, worker_bytes;
} Layout;

/* Says which block of B a worker holds. */
typedef struct {
    int64_t matrix, part, column;
} KeptBlock;

typedef struct {
    const Kernels *kernels;
    const RoutineCall *call;
    Plan plan;
    Partition partition;
    Layout layout;
    Cut a_rows, a_depth; /* Into the tasks that pack a shared A. */
} Job;

/* One task's share of one matrix. */
typedef struct {
    int64_t batch, part;
    Range rows, columns;
    Source a, b;
    char *result; /* The matrix's first element. */
    char *scratch;
} Share;

static Layout lay_out(const Kernels *kernels, const Plan *plan) {
    Layout layout = {.worker_bytes = CACHE_LINE};
    int64_t *used = &layout.worker_bytes;
    int64_t rows = plan->most_rows;
    int64_t columns = plan->most_columns;
    int64_t depth = plan->depth_block;
    if (plan->pack_a)
        layout.a = reserve(used, packed_rows_bytes(kernels, rows, depth));
    if (plan->method == METHOD_TILES) {
        layout.b_block_bytes = packed_panels_bytes(kernels, plan->pack_b ? columns : LANES, depth);
        int64_t blocks = plan->keep_b && depth ? divide_up(plan->part_depth, depth) : 1;
        layout.b = reserve(used, blocks * layout.b_block_bytes);
    }
    if (plan->a.staged || plan->b.staged)
        layout.staging = reserve(used, staging_bytes(kernels, depth));
    layout.sums = reserve(used, rows * row_bytes(kernels, columns));
    if (plan->swapped)
        layout.transposed = reserve(used, round_up(columns, LANES) * row_bytes(kernels, rows));
    reserve(used, SCRATCH_GAP);
    if (plan->parts > 1) {
        layout.partial_row = round_up(round_up(plan->columns, LANES) * kernels->word_bytes, 64);
        layout.shared_bytes = plan->batches * plan->parts * plan->rows * layout.partial_row;
    }
    if (plan->share_a)
        layout.shared_a =
            reserve(&layout.shared_bytes, packed_rows_bytes(kernels, plan->rows, plan->depth));
    return layout;
}

int64_t product_scratch_bytes(const Kernels *kernels, const RoutineCall *call) {
    Plan plan;
    if (!plan_product(kernels, call, &plan))
        return 0;
    Layout layout = lay_out(kernels, &plan);
    return layout.shared_bytes + call->workers * layout.worker_bytes;
}

static char *worker_scratch(const Job *job, int32_t worker) {
    const Layout *layout = &job->layout;
    return (char *)job->call->scratch + layout->shared_bytes + worker * layout->worker_bytes;
}

static char *matrix_data(const Job *job, int tensor, int64_t batch) {
    const KilnView *view = &job->call->operands[tensor];
    return (char *)view->data +
           batch_offset(view, view->rank - 2, batch) * job->kernels->element_bytes;
}

/* The share's sources must already be copies of the plan's. */
static void select_matrix(const Job *job, Share *share, int64_t batch) {
    share->batch = share->a.batch = share->b.batch = batch;
    if (!share->a.prologue)
        share->a.elements.data = matrix_data(job, job->plan.swapped, batch);
    if (!share->b.prologue)
        share->b.elements.data = matrix_data(job, !job->plan.swapped, batch);
    share->result = job->call->epilogue ? NULL : matrix_data(job, 2, batch);
}

static int64_t result_row_bytes(const Job *job) {
    const KilnView *result = &job->call->operands[2];
    return result->strides[result->rank - 2] * job->kernels->element_bytes;
}

static Matrix shared_a(const Job *job, int64_t row, int64_t depth) {
    const Kernels *kernels = job->kernels;
    Matrix a = rows_at(kernels, (char *)job->call->scratch + job->layout.shared_a, job->plan.depth);
    a.data += row * a.line + steps_in(kernels, depth) * a.step;
    return a;
}

static Matrix words_of_a(const Job *job, const Share *share, Range depth) {
    const Kernels *kernels = job->kernels;
    if (job->plan.share_a)
        return shared_a(job, share->rows.first, depth.first);
    if (job->plan.pack_a)
        return pack_rows(kernels, &share->a, share->rows, depth, share->scratch + job->layout.a,
                         share->scratch + job->layout.staging);
    Matrix a = share->a.elements;
    a.data += share->rows.first * a.line + depth.first * a.step;
    a.step *= kernels->word_elements;
    return a;
}

/* Notes that the worker is about to hold this share's block of B; true if it does already. */
static bool holds_b(const Share *share) {
    /* Matrices that are broadcast share an address, and so their packing. */
    int64_t matrix = share->b.prologue ? share->batch : (int64_t)(intptr_t)share->b.elements.data;
    KeptBlock *kept = (KeptBlock *)share->scratch;
    if (kept->column == share->columns.first && kept->matrix == matrix && kept->part == share->part)
        return true;
    *kept = (KeptBlock){matrix, share->part, share->columns.first};
    return false;
}

/* Reads whole vectors of B where they lie, and packs only the columns left over. */
static void multiply_in_place(const Job *job, const Share *share, Range depth, TileProduct *tiles) {
    const Kernels *kernels = job->kernels;
    Matrix b = fetch_block(kernels, &share->b, share->columns, depth, NULL);
    int64_t whole = share->columns.count / LANES * LANES;
    Range rest = {share->columns.first + whole, share->columns.count - whole};
    tiles->b = (Panels){b.data, b.step, TILE_BYTES};
    tiles->columns = whole;
    kernels->tiles(tiles);
    if (!rest.count)
        return;
    tiles->b = pack_panels(kernels, &share->b, rest, depth, share->scratch + job->layout.b, NULL);
    tiles->c += whole * kernels->word_bytes;
    tiles->columns = rest.count;
    kernels->tiles(tiles);
}

static void multiply_thin(const Job *job, const Share *share, Range depth, const TileProduct *all) {
    const Kernels *kernels = job->kernels;
    int64_t strip = share->b.staged ? STAGED_LINES : share->columns.count;
    for (int64_t done = 0; done < share->columns.count; done += strip) {
        Range columns = {share->columns.first + done, lesser(strip, share->columns.count - done)};
        ThinProduct thin = {
            .a = all->a,
            .b = fetch_block(kernels, &share->b, columns, depth,
                             share->scratch + job->layout.staging),
            .c = all->c + done * kernels->word_bytes,
            .c_row = all->c_row,
            .rows = all->rows,
            .columns = columns.count,
            .depth = depth.count,
            .accumulate = all->accumulate,
        };
        (job->plan.method == METHOD_DOTS ? kernels->dots : kernels->axpys)(&thin);
    }
}

/* `width` is the share's columns, or more where the rows of `c` are padded. */
static void sum_share(const Job *job, const Share *share, char *c, int64_t c_row, int64_t width) {
    const Kernels *kernels = job->kernels;
    const Plan *plan = &job->plan;
    int64_t first = share->part * plan->part_depth;
    int64_t end = lesser(first + plan->part_depth, plan->depth);
    bool held = plan->keep_b && holds_b(share);
    char *packed = share->scratch + job->layout.b;
    Range depth = {first, 0};
    do {
        depth.count = lesser(plan->depth_block, end - depth.first);
        TileProduct tiles = {.a = words_of_a(job, share, depth),
                             .c = c,
                             .c_row = c_row,
                             .rows = share->rows.count,
                             .columns = width,
                             .steps = steps_in(kernels, depth.count),
                             .accumulate = depth.first > first};
        if (plan->method != METHOD_TILES) {
            multiply_thin(job, share, depth, &tiles);
        } else if (!plan->pack_b) {
            multiply_in_place(job, share, depth, &tiles);
        } else {
            tiles.b = held ? panels_at(kernels, packed, share->columns.count, depth.count)
                           : pack_panels(kernels, &share->b, share->columns, depth, packed,
                                         share->scratch + job->layout.staging);
            kernels->tiles(&tiles);
            packed += plan->keep_b ? job->layout.b_block_bytes : 0;
        }
        depth.first += depth.count;
    } while (depth.first < end);
}

/* Gives finished sums to the epilogue, or stores them. */
static void deliver(const Job *job, const Share *share, Matrix sums) {
    const Kernels *kernels = job->kernels;
    Range rows = job->plan.swapped ? share->columns : share->rows;
    Range columns = job->plan.swapped ? share->rows : share->columns;
    if (job->plan.swapped && columns.count == 1) {
        sums.line = kernels->word_bytes;
    } else if (job->plan.swapped) {
        Runs runs = {sums.data, sums.line, columns.count, rows.count};
        sums.data = share->scratch + job->layout.transposed;
        sums.line = row_bytes(kernels, columns.count);
        kernels->transpose_sums(&runs, &(Panels){sums.data, sums.line, TILE_BYTES});
    }

    const Fused *epilogue = job->call->epilogue;
    if (epilogue) {
        Block block = {share->batch,
                       rows.first,
                       rows.count,
                       columns.first,
                       columns.count,
                       sums.data,
                       sums.line / kernels->word_bytes};
        epilogue->run(epilogue, &block);
        return;
    }
    int64_t row = result_row_bytes(job);
    char *to = share->result + rows.first * row + columns.first * kernels->element_bytes;
    Runs runs = {sums.data, sums.line, rows.count, columns.count};
    if (sums.line == kernels->word_bytes && row == kernels->element_bytes)
        runs = (Runs){sums.data, 0, 1, rows.count};
    kernels->narrow(&runs, to, row);
}

static Matrix scratch_sums(const Job *job, const Share *share) {
    return (Matrix){share->scratch + job->layout.sums,
                    row_bytes(job->kernels, share->columns.count), 0};
}

static Matrix partial_sums(const Job *job, const Share *share) {
    int64_t row =
        (share->batch * job->plan.parts + share->part) * job->plan.rows + share->rows.first;
    return (Matrix){(char *)job->call->scratch + row * job->layout.partial_row +
                        share->columns.first * job->kernels->word_bytes,
                    job->layout.partial_row, 0};
}

static void multiply_share(const Job *job, const Share *share) {
    const Kernels *kernels = job->kernels;
    const Plan *plan = &job->plan;
    int64_t padded = round_up(share->columns.count, LANES);
    if (plan->parts > 1) {
        Matrix sums = partial_sums(job, share);
        sum_share(job, share, sums.data, sums.line, padded);
    } else if (share->result && plan->method == METHOD_TILES && !plan->swapped &&
               kernels->element_bytes == kernels->word_bytes) {
        int64_t row = result_row_bytes(job);
        char *c =
            share->result + share->rows.first * row + share->columns.first * kernels->word_bytes;
        sum_share(job, share, c, row, share->columns.count);
    } else {
        Matrix sums = scratch_sums(job, share);
        sum_share(job, share, sums.data, sums.line, padded);
        deliver(job, share, sums);
    }
}

static void add_share(const Job *job, const Share *share) {
    Matrix first = partial_sums(job, share);
    Matrix sums = scratch_sums(job, share);
    Runs runs = {first.data, first.line, share->rows.count, share->columns.count};
    job->kernels->add_parts(&runs, job->plan.parts, job->plan.rows * first.line, sums.data,
                            sums.line);
    deliver(job, share, sums);
}

static void visit_task(const Job *job, int64_t task, int32_t worker, int64_t parts,
                       void (*visit)(const Job *, const Share *)) {
    const Partition *partition = &job->partition;
    Share share = {.a = job->plan.a, .b = job->plan.b, .scratch = worker_scratch(job, worker)};
    int64_t band_blocks = partition->rows.blocks / partition->bands;
    int64_t row = next_digit(&task, band_blocks);
    share.columns = block_of(&partition->columns, next_digit(&task, partition->columns.blocks));
    share.rows =
        block_of(&partition->rows, next_digit(&task, partition->bands) * band_blocks + row);
    share.part = next_digit(&task, parts);
    Range batches = block_of(&partition->batches, task);
    for (int64_t i = 0; i < batches.count; i++) {
        select_matrix(job, &share, batches.first + i);
        visit(job, &share);
    }
}

static void multiply_task(void *closure, int64_t task, int32_t worker) {
    const Job *job = closure;
    visit_task(job, task, worker, job->plan.parts, multiply_share);
}

/* Rows count slowest, so that a worker packs the band that it will multiply. */
static void pack_task(void *closure, int64_t task, int32_t worker) {
    const Job *job = closure;
    Range depth = block_of(&job->a_depth, next_digit(&task, job->a_depth.blocks));
    Range rows = block_of(&job->a_rows, task);
    pack_into_rows(job->kernels, &job->plan.a, rows, depth, shared_a(job, rows.first, depth.first),
                   worker_scratch(job, worker) + job->layout.staging);
}

static void pack_shared_a(Job *job, const KilnHost *host) {
    const Plan *plan = &job->plan;
    job->a_rows = cut_axis(plan->rows, LANES, plan->a.along ? 32 : 256);
    cut_finer(&job->a_rows, 1, job->partition.bands);
    job->a_depth =
        cut_axis(plan->depth, 2 * LANES, lesser(plan->depth_block, plan->a.along ? 1024 : 128));
    run_tasks(host, job->a_rows.blocks * job->a_depth.blocks, pack_task, job);
}

static void lanes_task(void *closure, int64_t task, int32_t worker) {
    (void)worker;
    const Job *job = closure;
    const Plan *plan = &job->plan;
    for (Range left = block_of(&job->partition.batches, task); left.count > 0;) {
        Share share = {.a = plan->a, .b = plan->b};
        select_matrix(job, &share, left.first);
        TinyProducts products = {share.a.elements,
                                 share.b.elements,
                                 {share.result, result_row_bytes(job), 0},
                                 {plan->next[0], plan->next[1], plan->next[2]},
                                 plan->rows,
                                 plan->columns,
                                 plan->depth,
                                 lesser(left.count, plan->run - left.first % plan->run)};
        job->kernels->lanes(&products);
        left = (Range){left.first + products.count, left.count - products.count};
    }
}

static void add_task(void *closure, int64_t task, int32_t worker) {
    visit_task(closure, task, worker, 1, add_share);
}

void product_run(const Kernels *kernels, const RoutineCall *call) {
    Job job;
    job.kernels = kernels;
    job.call = call;
    if (!plan_product(kernels, call, &job.plan))
        return;
    job.layout = lay_out(kernels, &job.plan);
    job.partition = partition_product(kernels, &job.plan, call->host->workers);

    job.plan.keep_b &= job.partition.rows.blocks > job.partition.bands || job.plan.batches > 1;

    const KilnHost *host = host_for(call, job.partition.workers);
    if (job.plan.method == METHOD_LANES) {
        run_tasks(host, job.partition.batches.blocks, lanes_task, &job);
        return;
    }
    for (int32_t worker = 0; worker < host->workers && job.plan.keep_b; worker++)
        ((KeptBlock *)worker_scratch(&job, worker))->column = -1;
    if (job.plan.share_a)
        pack_shared_a(&job, host);
    const Partition *cuts = &job.partition;
    int64_t blocks = cuts->batches.blocks * cuts->columns.blocks * cuts->rows.blocks;
    run_tasks(host, blocks * job.plan.parts, multiply_task, &job);
    if (job.plan.parts > 1)
        run_tasks(host, blocks, add_task, &job);
}
