/* Every fixed limit, each with its reason. KILN_MAX_RANK is in <kiln/abi.h>. */
#ifndef KILN_PROTO_LIMITS_H
#define KILN_PROTO_LIMITS_H

#include <stdint.h>

/* The largest models trace to tens of thousands of nodes. */
#define LIMIT_NODES 200000

/* Inputs and results together; also outputs. An optimiser's step has a few for each parameter. */
#define LIMIT_VALUES 1000000

/* A value's or symbol's name. Names are quoted in messages and used as file names. */
#define LIMIT_NAME_BYTES 250

/* Objects in a graph's msgpack form, which take 24 bytes each when unpacked. */
#define LIMIT_GRAPH_ITEMS ((size_t)16 << 20)

/* The text form of one graph, whose positions are ints. 50,000 nodes take about 3 MiB. */
#define LIMIT_TEXT_BYTES ((size_t)256 << 20)

/* Calls and brackets within each other in the text form, which is parsed by recursion. */
#define LIMIT_TEXT_NESTING 100

/* Threads in one call. Each takes 128 bytes of the caller's stack, and scratch of its own. */
#define LIMIT_THREADS 512

/* Lists and size expressions are walked by recursion. */
#define LIMIT_NESTING 32

/* A tensor's size in bytes, so that sums and doublings of offsets cannot overflow. */
#define LIMIT_TENSOR_BYTES ((int64_t)1 << 56)

/* Terms in one index expression. Products of sums of symbols would grow without end. */
#define LIMIT_INDEX_TERMS 256

/* Expressions are walked by recursion. Only sizes computed from sizes can nest this deeply. */
#define LIMIT_EXPRESSION_HEIGHT 500

/* Generated C for one graph. `cc` takes minutes on this much. */
#define LIMIT_SOURCE_BYTES ((size_t)64 << 20)

/* Memory for decoding or lowering one graph. */
#define LIMIT_ARENA_BYTES ((size_t)2 << 30)

#endif
