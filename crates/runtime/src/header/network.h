#if MIXTRAIN_KEEPS_SETS && !MIXTRAIN_LEARNS
#define MIXTRAIN_WEIGHTS_OF(s) (s)->sets[(s)->region]
#else
#define MIXTRAIN_WEIGHTS_OF(s) (s)->weights
#endif

#if MIXTRAIN_POOLS
/* Sums all experts into the pools, which follow the other inputs and the leads. Their matrix is the last. */
static void mixtrain_pool(mixtrain_core *s, float *row) {
    const mixtrain_layer *layer = mixtrain_layers + MIXTRAIN_LAYERS + 1;
    float pools[MIXTRAIN_PAD(MIXTRAIN_POOLS)];
    int at;
    MIXTRAIN_EACH(at, MIXTRAIN_POOLED) MIXTRAIN_AT(s->pooled + at) *= s->sign * 0.03125f;
    mixtrain_multiply(pools, s->pooled, MIXTRAIN_WEIGHTS_OF(s) + layer->weights_at, layer);
    MIXTRAIN_EACH(at, MIXTRAIN_POOLS) {
        const mixtrain_floats own = mixtrain_clamp_finite(MIXTRAIN_AT(pools + at));
        MIXTRAIN_AT(row + MIXTRAIN_INPUTS - MIXTRAIN_POOLS + at) = own;
        MIXTRAIN_AT(s->leads + MIXTRAIN_EXPERTS + at) = own;
    }
}
#endif

/* The model's margin, from the inputs at the start of `row`. */
static float mixtrain_forward(mixtrain_core *s, float *row) {
    const mixtrain_layer *layer;
    int at;
#if MIXTRAIN_POOLS
    mixtrain_pool(s, row);
#endif
    if (s->history.sequence_row == 0) mixtrain_zero(s->cells, sizeof s->cells);
    for (layer = mixtrain_layers;; layer++) {
        float *sums = row + layer->sums_at, *out;
        mixtrain_multiply(sums, row + layer->inputs_at, MIXTRAIN_WEIGHTS_OF(s) + layer->weights_at, layer);
        if (layer == mixtrain_layers + MIXTRAIN_LAYERS)
            return s->margin + (0.25f * mixtrain_dot(sums, s->leads, MIXTRAIN_GATED) + sums[MIXTRAIN_GATED]);
        out = row + layer[1].inputs_at;
        MIXTRAIN_BY_KIND(layer->kind, _forward, (sums, layer->hidden, s->cells + layer->cell_at, out));
        MIXTRAIN_EACH(at, MIXTRAIN_CLAMPS_OUTPUTS ? layer->hidden : 0) MIXTRAIN_AT(out + at) = mixtrain_clamp_finite(MIXTRAIN_AT(out + at));
    }
}

