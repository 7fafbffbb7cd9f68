/* For code that spells out its own vectors and unrolling: -O1 and a few passes of -O2 run it within
 * 2% of -O2's speed, and compile it a fifth sooner. Scheduling interleaves the copies of an
 * unrolled loop, as clang does unasked. Before gcc 12 the pragma would also reset the flags that
 * give the code its meaning. */
#ifndef KILN_CORE_RUNTIME_QUICK_COMPILE_H
#define KILN_CORE_RUNTIME_QUICK_COMPILE_H

#if __GNUC__ >= 12 && !defined(__clang__)
#pragma GCC optimize("O1", "expensive-optimizations", "gcse", "rerun-cse-after-loop",              \
                     "schedule-insns", "sched-pressure", "no-dse", "no-tree-dse", "no-ipa-modref", \
                     "no-tree-pta", "no-tree-dominator-opts", "no-thread-jumps",                   \
                     "no-tree-reassoc", "no-tree-sink", "no-tree-bit-ccp")
#endif

#endif
