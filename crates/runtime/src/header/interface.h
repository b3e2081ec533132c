/* A trained mixer for a context-mixing compressor, written by `mixtrain export --c-header`.
 * C99 or C++. It needs no library, and gives the probabilities of mixtrain-runtime exactly.
 *
 *     static mixtrain_state mixer;                  (or from malloc or new; too large for the stack)
 *     mixtrain_init(&mixer);
 *     mixtrain_prime(&mixer, earlier_text, length); (optional)
 *
 * Then for every bit, in the encoder and the decoder alike:
 *
 *     unsigned p = mixtrain_predict(&mixer, logits, final_p);
 *     ...code the bit, which is 1 with probability p / 2^MIXTRAIN_PROBABILITY_BITS...
 *     mixtrain_update(&mixer, bit);
 *
 * or, for a bit that the trace marked as skipped, mixtrain_skip(&mixer, bit) alone.
 *
 * `logits` holds a value for each of MIXTRAIN_COLUMN_NAMES: a natural-log logit, unless the trace's
 * layout gave it another unit or role. `final_p` has as many bits as `p`. With MIXTRAIN_RESIDUAL 0,
 * neither it nor the column of the compressor's own final mixer is read.
 *
 * This file and the weights in it may be used under any licence, and no notice need be kept.
 */
#if defined(MIXTRAIN_MIXER_H) && (!defined(MIXTRAIN_MODEL) || MIXTRAIN_MODEL != @IDENTITY@)
#error "mixtrain: another model's header has these names; export one of the two with --c-prefix"
#elif !defined(MIXTRAIN_MIXER_H)
#define MIXTRAIN_MIXER_H
#define MIXTRAIN_MODEL @IDENTITY@

@SIZES@
#ifdef __GNUC__
#define MIXTRAIN_ANYWHERE __attribute__((may_alias))
#else
#define MIXTRAIN_ANYWHERE
#endif
#define MIXTRAIN_PAD(count) (((count) + 15) / 16 * 16)
#define MIXTRAIN_GATED (MIXTRAIN_EXPERTS + MIXTRAIN_POOLS)
#define MIXTRAIN_GATES MIXTRAIN_PAD(MIXTRAIN_GATED + 1)
#define MIXTRAIN_HAS_ONLINE (MIXTRAIN_BEFORE || MIXTRAIN_AFTER)
/* Whether the state holds every set of weights, ready for use. */
#define MIXTRAIN_KEEPS_SETS (MIXTRAIN_BY_COLUMN || MIXTRAIN_WEIGHT_BITS)

/* A context's past. A slot whose generation is not the state's was written before the last reset, and counts as empty. */
typedef struct {
    /* Three sums of the error, three of the variance, and the counts of 0s and 1s. */
    float sums[8], logit;
    unsigned visited, last_seen[2], hash, generation, unused[2];
} mixtrain_slot;

/* The latest bytes and words, the finished bits of the current byte under a leading 1, and their number. */
typedef struct {
    unsigned atoms[9], partial, place;
} mixtrain_text;

/* What a reset clears. The first four arrays have a lane for each context. */
typedef struct {
    unsigned keys[16], hashes[16], homes[16], slots[16];
    float means[16], byte_gain, word_gain, byte_cost, word_cost, last_byte_cost;
    mixtrain_text text;
    unsigned now, bytes, sequence_row;
} mixtrain_history;

/* What a model that learns keeps beside its weights. */
typedef struct {
    float anchor[MIXTRAIN_LEARNT], second[MIXTRAIN_LEARNT], trace[MIXTRAIN_LEARNT], transposed[MIXTRAIN_LEARNT];
    float zeros[MIXTRAIN_WIDEST], steps, level, size, spare[13];
} mixtrain_learner;

/* A group of online mixers on the last row: the logit that it corrected, its running totals, and the vectors that it picked.
 * It has up to 32 mixers, and takes them in threes. */
typedef struct {
    float given, totals[34];
    unsigned picked[33];
    int rows;
} mixtrain_selected;

/* What the online mixers have learnt of the stream. A reset keeps it. */
typedef struct {
#if MIXTRAIN_BACKUP_INPUTS
    float backup[MIXTRAIN_PAD(MIXTRAIN_BACKUP_INPUTS)];
#endif
#if MIXTRAIN_BEFORE
    float plain[MIXTRAIN_PAD(MIXTRAIN_POOLED)];
    float before_floats[2 * MIXTRAIN_PAD(MIXTRAIN_POOLED) + MIXTRAIN_BEFORE_WEIGHTS];
#endif
#if MIXTRAIN_AFTER
    float after_floats[2 * MIXTRAIN_AFTER_INPUTS + MIXTRAIN_AFTER_WEIGHTS];
#endif
    mixtrain_selected before, after;
    mixtrain_text text;
    unsigned spare[11];
} mixtrain_online;

/* Every array of floats is a whole number of cache lines. */
typedef struct MIXTRAIN_ANYWHERE {
#if !MIXTRAIN_KEEPS_SETS || MIXTRAIN_LEARNS
    float weights[MIXTRAIN_WEIGHTS];
#endif
    float window[MIXTRAIN_WINDOW * MIXTRAIN_ROW], cells[MIXTRAIN_CELLS];
    float leads[MIXTRAIN_GATES + 16], quantised[MIXTRAIN_GATES], present[MIXTRAIN_GATES];
#if MIXTRAIN_POOLED
    float pooled[MIXTRAIN_PAD(MIXTRAIN_POOLED)], pool_inputs[MIXTRAIN_PAD(MIXTRAIN_POOLED)], reference[MIXTRAIN_PAD(MIXTRAIN_POOLED)];
#endif
#if MIXTRAIN_KEEPS_SETS
    float sets[MIXTRAIN_REGIONS + 1][MIXTRAIN_WEIGHTS];
#endif
    mixtrain_online online;
    mixtrain_learner learner;
    mixtrain_slot slots[MIXTRAIN_TABLE_SLOTS];
    mixtrain_history history;
    float sign, margin, p_miss, hit_cost, own_margin;
    unsigned generation, row, region, offset[2], ring_at, ring_bytes, model_p, backup_p;
    int lead, region_key, is_sure;
#if MIXTRAIN_WEIGHT_BITS
    signed char levels[MIXTRAIN_SET_WEIGHTS + 1];
#endif
    unsigned char starts[MIXTRAIN_WINDOW], ring[MIXTRAIN_PRIME_BYTES + 1];
} mixtrain_core;

/* It may lie at any address. `mixtrain_init` puts the core on a cache line within it, which is faster. */
typedef struct {
    unsigned shift;
    unsigned char room[sizeof(mixtrain_core) + 64];
} mixtrain_state;

@DECLARATIONS@#endif
