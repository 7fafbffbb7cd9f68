/* Routines: the work that is not a loop nest over expressions. Each is an ordinary C file that
 * takes sizes at run time, so it is compiled once a target and serves every graph.
 *
 * Routine NAME is `const Routine NAME_routine`, in NAME.c anywhere below core/runtime/. A unit
 * that includes X.h is linked with X.c if there is one. Operands have any strides, 0 and negative
 * too; results have any that do not overlap. Any size may be zero. `...` stands for batch axes,
 * the same in all operands, and for floats the order of every sum depends on sizes alone.
 *
 * product_DTYPE            a[..., M, K], b[..., K, N] -> c[..., M, N]
 *     All of one dtype. c's last stride is 1 (or N is 1). Takes prologues and an epilogue.
 *
 * attention_DTYPE          q[B, H, Tq, D], k[B, G, Tk, D], v[B, G, Tk, E], mask?, key?
 *                          -> out[B, H, Tq, E], logsumexp[B, H, Tq]
 * attention_backward_DTYPE q, k, v, mask?, key?, out, logsumexp, grad_out -> dq, dk, dv
 *     G divides H. mask[B, H, Tq, Tk] is bool (true keeps) or is added (f32, or f64 for f64).
 *     logsumexp is f32 (f64 for f64). Dropout keeps an element where random_uniform(key, its
 *     row-major position in [B, H, Tq, Tk]) >= (float)p; key is a 0-d i64.
 *     Parameters: is_causal, the bits of the double p, the bits of the double scale (NaN for
 *     1 / sqrt(D)).
 *
 * scatter_DTYPE            base[..., R, C]?, targets[..., N], source[..., N, C] -> out[..., R, C]
 *     out starts as base, or zero. For n in order, row targets[n] (i64, below R; negative to skip)
 *     takes source's row n. base may be out itself. Parameter: a ScatterMode.
 *
 * scan_DTYPE               in[..., N, C] -> out[..., N, C]
 *     Running sums of numbers along N. Floats accumulate as PyTorch's do: f32 in f64, narrower ones
 * in f32. */
#ifndef KILN_CORE_RUNTIME_ROUTINE_H
#define KILN_CORE_RUNTIME_ROUTINE_H

#include <kiln/abi.h>
#include <stdbool.h>
#include <stddef.h>

typedef enum {
    SCATTER_ASSIGN,
    SCATTER_ADD,
    SCATTER_MEAN /* Adds each row of source divided by the number of rows with its target. */
} ScatterMode;

/* A block of one matrix of a batch, held row by row in scratch. */
typedef struct {
    int64_t batch; /* Row-major over the batch axes. */
    int64_t row, rows;
    int64_t column, columns;
    void *data;     /* The element at (row, column). */
    int64_t stride; /* Elements from one row to the next. */
} Block;

/* Generated code that is fused into a product. It may run on any worker. */
typedef struct Fused Fused;
struct Fused {
    void (*run)(const Fused *self, const Block *block);
};

typedef struct {
    const KilnView *operands; /* Then the results. An absent operand has rank -1. */
    int32_t operand_count;
    int32_t result_count;
    const int64_t *parameters;

    /* If set, operand i has no data: its prologue writes any block of it, in the operand's dtype.
     * Where the operand's last stride is not 1, the block is of its transpose. */
    const Fused *prologues[2];

    /* If set, the result has no data: each finished element goes to the epilogue exactly once, in
     * the dtype's register type (f32 for f16 and bf16, i32 for narrow integers). */
    const Fused *epilogue;

    int32_t workers;
    const KilnHost *host; /* Null while only the scratch is being sized. */
    void *scratch;        /* Aligned to 64 bytes; holds garbage. */
} RoutineCall;

typedef struct {
    /* Sees sizes, strides, parameters and which callbacks are set, but no data. The answer must
     * also serve any smaller number of workers. */
    int64_t (*scratch_bytes)(const RoutineCall *call);
    void (*run)(const RoutineCall *call);
} Routine;

static inline void run_tasks(const KilnHost *host, int64_t tasks, KilnTask *run, void *closure) {
    if (tasks > 1 && host->workers > 1) {
        host->parallel_for(host->pool, tasks, run, closure);
        return;
    }
    for (int64_t task = 0; task < tasks; task++)
        run(closure, task, 0);
}

#endif
