/* out = start + each of `count` rows times its factor, in order. Each has `cols` floats, a multiple of 16. */
MIXTRAIN_ONCE void mixtrain_product(float *out, const float *start, int cols, const float *factors, int factor_step,
                                    const float *rows, int row_step, int count) {
#define MIXTRAIN_TWO(each) each(0) each(1)
#define MIXTRAIN_FOUR(each) MIXTRAIN_TWO(each) each(2) each(3)
#define MIXTRAIN_SIX(each) MIXTRAIN_FOUR(each) each(4) each(5)
#define MIXTRAIN_LOAD(n) mixtrain_floats sum##n = MIXTRAIN_OF(start + col + n * MIXTRAIN_LANES);
#define MIXTRAIN_ADD(n) sum##n += *factor * MIXTRAIN_OF(row + n * MIXTRAIN_LANES);
#define MIXTRAIN_STORE(n) MIXTRAIN_AT(out + col + n * MIXTRAIN_LANES) = sum##n;
#define MIXTRAIN_PANELS(vectors, all)                                                             \
    for (; col + vectors * MIXTRAIN_LANES <= cols; col += vectors * MIXTRAIN_LANES) {             \
        const float *factor = factors, *row = rows + col;                                         \
        all(MIXTRAIN_LOAD)                                                                        \
        for (left = count; left; left--, factor += factor_step, row += row_step) { all(MIXTRAIN_ADD) } \
        all(MIXTRAIN_STORE)                                                                       \
    }
    int col = 0, left;
    MIXTRAIN_PANELS(6, MIXTRAIN_SIX)
    MIXTRAIN_PANELS(4, MIXTRAIN_FOUR)
    MIXTRAIN_PANELS(2, MIXTRAIN_TWO)
}

/* Each output's bias, which is the row after the inputs', plus its weighted sum of `inputs`. */
MIXTRAIN_TINY void mixtrain_multiply(float *out, const float *inputs, const float *weights, const mixtrain_layer *layer) {
    mixtrain_product(out, weights + layer->inputs * layer->cols, layer->cols, inputs, 1, weights, layer->cols, layer->inputs);
}

