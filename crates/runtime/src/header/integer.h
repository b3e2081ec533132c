/* A matrix of 8-bit weights, times inputs of 16 bits. A layer's weights are laid out as
 *
 *     biases   float [cols]
 *     units    float [cols]                      what a unit of each output's sum is worth
 *     words    unsigned [cols / 16, pairs, 8]    for a pair of inputs, and output j of each 16: a half for either input
 *
 * Of each 16 inputs, input i is paired with i + 8. A half holds two weights: that of output j + 8 in its high byte, and
 * that of output j, plus 128, in its low byte. One multiply-add of the halves and one of their high bytes then give both
 * outputs' sums. Sums wrap around at 32 bits, so their order changes nothing. */
typedef unsigned mixtrain_any_word MIXTRAIN_ANYWHERE;

#if MIXTRAIN_LANES > 1 && defined(__SSE2__)
typedef short mixtrain_shorts MIXTRAIN_VECTOR;
#if MIXTRAIN_LANES == 8
#define MIXTRAIN_MADD(a, b) (mixtrain_words)__builtin_ia32_pmaddwd256((mixtrain_shorts)(a), (mixtrain_shorts)(b))
#else
#define MIXTRAIN_MADD(a, b) (mixtrain_words)__builtin_ia32_pmaddwd128((mixtrain_shorts)(a), (mixtrain_shorts)(b))
#endif
#define MIXTRAIN_MADD_HIGH_BYTES(a, b) MIXTRAIN_MADD((mixtrain_shorts)(a) >> 8, b)
#else
/* The products of the low halves and of the high halves, added, with `shift` bits dropped from each half of `a`. */
MIXTRAIN_TINY mixtrain_words mixtrain_madd(mixtrain_words a, mixtrain_words b, int shift) {
    return (mixtrain_words)(((mixtrain_ints)(a << 16) >> (16 + shift)) * ((mixtrain_ints)(b << 16) >> 16) +
                            ((mixtrain_ints)a >> (16 + shift)) * ((mixtrain_ints)b >> 16));
}
#define MIXTRAIN_MADD(a, b) mixtrain_madd(a, b, 0)
#define MIXTRAIN_MADD_HIGH_BYTES(a, b) mixtrain_madd(a, b, 8)
#endif

/* Makes all of a layer's weights zero. */
MIXTRAIN_TINY void mixtrain_clear_words(float *weights, const mixtrain_layer *layer) {
    int at = MIXTRAIN_PAD(layer->inputs) * layer->cols / 4;
    while (at--) ((mixtrain_any_word *)(void *)weights)[2 * layer->cols + at] = 0x00800080u;
}

MIXTRAIN_TINY void mixtrain_put_level(float *weights, const mixtrain_layer *layer, int row, int col, int level, float scale) {
    const int pair = col / 16 * (MIXTRAIN_PAD(layer->inputs) / 2) + row / 16 * 8 + row % 8, shift = 2 * (row & 8) + (col & 8);
    ((mixtrain_any_word *)(void *)weights)[2 * layer->cols + 8 * pair + col % 8] ^= (unsigned)(level & 255) << shift;
    weights[layer->cols + col] = scale / 256.0f;
}

/* In steps of 1/256 and within 16383 of them, in the low bits. */
MIXTRAIN_TINY mixtrain_words mixtrain_quantise(const float *inputs) {
    mixtrain_vector v;
    v.f = mixtrain_clamps(MIXTRAIN_OF(inputs) * 256.0f, 0x467ffc00) + 12582912.0f;
    return v.u - 0x4b400000u;
}

/* Each output's bias plus its weighted sum of `inputs`, which go on to a multiple of 16. */
MIXTRAIN_ONCE void mixtrain_multiply(float *out, const float *inputs, const float *weights, const mixtrain_layer *layer) {
    const int cols = layer->cols, pair_count = MIXTRAIN_PAD(layer->inputs) / 2;
    const mixtrain_words zero = {0};
    const float *words = weights + 2 * cols;
    mixtrain_any_word pairs[MIXTRAIN_MOST_INPUTS / 2];
    union { mixtrain_words all; unsigned lane[MIXTRAIN_LANES]; } totals;
    unsigned offset = 0;
    int col, pair, at;
    totals.all = zero;
    for (pair = 0; pair < pair_count; pair += 8, inputs += 16) {
        MIXTRAIN_EACH(at, 8) {
            const mixtrain_words first = mixtrain_quantise(inputs + at), second = mixtrain_quantise(inputs + at + 8);
            *(mixtrain_words *)(pairs + pair + at) = (first & 0xffffu) | second << 16;
            totals.all += first + second;
        }
    }
    for (at = 0; at < MIXTRAIN_LANES; at++) offset += 128 * totals.lane[at];
    for (col = 0; col < cols; col += 16, words += 8 * pair_count) {
        MIXTRAIN_EACH(at, 8) {
            const float *word = words + at, *bias = weights + col + at;
            mixtrain_words whole = zero, high = zero;
#define MIXTRAIN_ADD_PAIR(n) {                                                                                   \
        const mixtrain_words own = *(const mixtrain_words *)(const void *)(word + 8 * n), both = zero + pairs[pair + n]; \
        whole += MIXTRAIN_MADD(own, both);                                                                       \
        high += MIXTRAIN_MADD_HIGH_BYTES(own, both);                                                             \
    }
            for (pair = 0; pair < pair_count; pair += 4, word += 32) {
                MIXTRAIN_ADD_PAIR(0) MIXTRAIN_ADD_PAIR(1) MIXTRAIN_ADD_PAIR(2) MIXTRAIN_ADD_PAIR(3)
            }
            whole = whole - (high << 8) - offset;
            MIXTRAIN_AT(out + col + at) = MIXTRAIN_TO_FLOATS((mixtrain_ints)whole) * MIXTRAIN_OF(bias + cols) + MIXTRAIN_OF(bias);
            MIXTRAIN_AT(out + col + at + 8) = MIXTRAIN_TO_FLOATS((mixtrain_ints)high) * MIXTRAIN_OF(bias + cols + 8) + MIXTRAIN_OF(bias + 8);
        }
    }
}

