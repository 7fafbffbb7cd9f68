/* How Kiln reports failure, in the library and on the wire. */
#ifndef KILN_STATUS_H
#define KILN_STATUS_H

/* Replies carry these numbers: append only. */
typedef enum {
    KILN_OK,
    KILN_ERROR_GRAPH,       /* The graph is malformed or ill-typed. */
    KILN_ERROR_ARGUMENT,    /* A call's arguments are wrong, or contradict the signature. */
    KILN_ERROR_VALUE,       /* The data held a bad index or a zero divisor, or an extern failed. */
    KILN_ERROR_LIMIT,       /* Past a stated limit; asking again will not help. */
    KILN_ERROR_BUSY,        /* The daemon is full or draining; ask again. */
    KILN_ERROR_PROTOCOL,    /* A malformed message, or versions that differ. */
    KILN_ERROR_DENIED,      /* The peer is not trusted, or may not do that. */
    KILN_ERROR_UNREACHABLE, /* No daemon answered. */
    KILN_ERROR_TIMEOUT,
    KILN_ERROR_TARGET,   /* No compiler for the target, or a CPU that cannot run it. */
    KILN_ERROR_COMPILER, /* `cc` failed. */
    KILN_ERROR_SYSTEM,   /* Out of memory, or a file could not be read or written. */
    KILN_ERROR_INTERNAL, /* A bug in Kiln. */
    KILN_STATUS_COUNT
} KilnStatus;

typedef struct {
    KilnStatus status;
    char message[1020];
} KilnError;

#endif
