#ifndef MIXTRAIN_MIXER_CODE
#define MIXTRAIN_MIXER_CODE

/* One differently rounded operation would stop a decoder, so this code must be compiled as written,
 * whatever the flags of the program around it. */
#if defined(__FLT_EVAL_METHOD__) && __FLT_EVAL_METHOD__ != 0 && __FLT_EVAL_METHOD__ != 16
#error "mixtrain: floats must be rounded to 32 bits; compile this one file with -msse2 -mfpmath=sse"
#elif defined(MIXTRAIN_STRICT_FLAGS)
#elif defined(__clang__) && ((__clang_major__ >= 12 && defined(__x86_64__)) || \
    (__clang_major__ >= 16 && (defined(__aarch64__) || defined(__i386__) || defined(__powerpc64__) || defined(__s390x__))) || \
    (__clang_major__ >= 18 && defined(__riscv)))
/* Under -ffp-contract=fast clang fuses in spite of `contract(off)`, but never strict operations. It has those on
 * some targets only, and on the others, such as wasm and 32-bit Arm, it would pass over these lines with a warning. */
#pragma clang diagnostic push
#pragma clang diagnostic error "-Wignored-pragmas"
#pragma float_control(push)
#pragma float_control(precise, on)
#pragma float_control(except, on)
#pragma clang diagnostic pop
#pragma clang fp contract(off)
#define MIXTRAIN_POP_CLANG
#elif defined(__GNUC__) && !defined(__clang__) && !defined(__INTEL_COMPILER) && __GNUC__ >= 8
/* gcc changes these macros with its options, and does not always change them back. */
@PUSH_MACROS@#pragma GCC push_options
#pragma GCC optimize("no-fast-math", "no-unsafe-math-optimizations", "fp-contract=off")
#define MIXTRAIN_POP_GCC
#else
#error "mixtrain: compile this one file with -fno-fast-math -ffp-contract=off (or /fp:strict) and -DMIXTRAIN_STRICT_FLAGS"
#endif

/* Vectors run across a layer's outputs, so their width does not change a result. */
#if defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 9)
#ifdef __AVX2__
#define MIXTRAIN_LANES 8
#else
#define MIXTRAIN_LANES 4
#endif
#define MIXTRAIN_VECTOR __attribute__((vector_size(4 * MIXTRAIN_LANES), aligned(4), may_alias))
#define MIXTRAIN_TO_FLOATS(ints) __builtin_convertvector(ints, mixtrain_floats)
#else
#define MIXTRAIN_LANES 1
#define MIXTRAIN_VECTOR MIXTRAIN_ANYWHERE
#define MIXTRAIN_TO_FLOATS(ints) ((float)(ints))
#endif

#ifdef __UINTPTR_TYPE__
#define MIXTRAIN_ADDRESS __UINTPTR_TYPE__
#else
#define MIXTRAIN_ADDRESS unsigned long long
#endif

/* The entry points are never inlined, which keeps the caller's floating-point settings and these apart. */
#ifdef __GNUC__
#define MIXTRAIN_API @LINKAGE@__attribute__((noinline, unused))
#define MIXTRAIN_HELPER static __attribute__((unused))
#define MIXTRAIN_TINY MIXTRAIN_HELPER inline __attribute__((always_inline))
#else
#define MIXTRAIN_API @LINKAGE@
#define MIXTRAIN_HELPER static
#define MIXTRAIN_TINY MIXTRAIN_HELPER
#endif

/* Under -Os, clang would still inline MIXTRAIN_ONCE functions, and gcc would not inline MIXTRAIN_TINY ones. */
#if defined(__GNUC__) && defined(__OPTIMIZE_SIZE__)
#define MIXTRAIN_ONCE MIXTRAIN_HELPER __attribute__((noinline))
#else
#define MIXTRAIN_ONCE MIXTRAIN_HELPER
#endif

/* A call in an inner loop saves a few bytes, which matter little beside the weights of a model with pools. */
#if MIXTRAIN_POOLS
#define MIXTRAIN_INNER MIXTRAIN_TINY
#else
#define MIXTRAIN_INNER MIXTRAIN_ONCE
#endif

