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

MIXTRAIN_ONCE float mixtrain_stored(unsigned bits) {
#if MIXTRAIN_PRECISION == 32
    return mixtrain_float(bits);
#else
    const unsigned size = bits & 0x7fffu;
    const float value = size < 0x400u ? (float)(int)size / 16777216.0f : mixtrain_float((size << 13) + 0x38000000u);
    return mixtrain_float(mixtrain_bits(value) | (bits & 0x8000u) << 16);
#endif
}

/* Adds a stored set to the weights. A layer's biases are the row after its inputs'. */
MIXTRAIN_ONCE void mixtrain_add_set(float *to, int set) {
    const mixtrain_layer *layer;
    int row, col, weight = set * MIXTRAIN_SET_WEIGHTS, extra = set * MIXTRAIN_SET_EXTRAS;
    for (layer = mixtrain_layers; layer <= mixtrain_layers + MIXTRAIN_LAYERS; layer++) {
        for (row = 0; row <= layer->inputs; row++, to += layer->cols) {
            for (col = 0; col < layer->outputs; col++) {
                float *own = to + col / layer->units * layer->hidden + col % layer->units;
                if (row == layer->inputs) *own += mixtrain_stored(mixtrain_extras[extra + col]);
#if MIXTRAIN_PRECISION == 8
                else *own += (float)mixtrain_weights[weight++] * mixtrain_stored(mixtrain_extras[extra + layer->outputs + col]);
#else
                else *own += mixtrain_stored(mixtrain_weights[weight++]);
#endif
            }
        }
        extra += layer->outputs * (MIXTRAIN_PRECISION == 8 && layer->inputs ? 2 : 1);
    }
}

/* The model's margin, from the inputs at the start of `row`. */
static float mixtrain_forward(mixtrain_core *s, float *row) {
    const mixtrain_layer *layer;
    int at;
    if (s->history.sequence_row == 0) mixtrain_zero(s->cells, sizeof s->cells);
    for (layer = mixtrain_layers;; layer++) {
        const float *weights = s->weights + layer->weights_at;
        float *sums = row + layer->sums_at, *out = row + layer[1].inputs_at;
        mixtrain_product(sums, weights + layer->inputs * layer->cols, layer->cols, row + layer->inputs_at, 1, weights,
                         layer->cols, layer->inputs);
        if (layer == mixtrain_layers + MIXTRAIN_LAYERS)
            return s->margin + (0.25f * mixtrain_dot(sums, s->leads) + sums[MIXTRAIN_EXPERTS]);
        MIXTRAIN_BY_KIND(layer->kind, _forward, (sums, layer->hidden, s->cells + layer->cell_at, out));
        MIXTRAIN_EACH(at, MIXTRAIN_TAMES ? layer->hidden : 0) MIXTRAIN_AT(out + at) = mixtrain_tames(MIXTRAIN_AT(out + at));
    }
}

