/* The front with pools. Its reference is a weighted sum of all experts. */
#define MIXTRAIN_ALL_EXPERTS(s) (s)->pooled
MIXTRAIN_TINY void mixtrain_front_init(mixtrain_core *s) {
    int at;
    for (at = 0; at < (MIXTRAIN_RESIDUAL + MIXTRAIN_BEFORE > 0 ? 0 : MIXTRAIN_POOLED); at++) s->reference[at] = (float)mixtrain_reference[at];
}

MIXTRAIN_TINY float mixtrain_front_reference(mixtrain_core *s, float *votes) {
    return *votes = MIXTRAIN_REFERENCE_UNIT * mixtrain_dot(s->pooled, s->reference, MIXTRAIN_POOLED);
}

/* Sums all experts into the pools, which follow the other inputs and the leads. Their matrix is the last. */
static void mixtrain_front_forward(mixtrain_core *s, float *row, const float *weights) {
    const mixtrain_layer *layer = mixtrain_layers + MIXTRAIN_LAYERS + 1;
    const float unit = s->sign * 0.03125f;
    float pools[MIXTRAIN_PAD(MIXTRAIN_POOLS)];
    int at;
    MIXTRAIN_EACH(at, MIXTRAIN_POOLED) MIXTRAIN_AT(s->pool_inputs + at) = MIXTRAIN_AT(s->pooled + at) * unit;
    mixtrain_multiply(pools, s->pool_inputs, weights + layer->weights_at, layer);
    MIXTRAIN_EACH(at, MIXTRAIN_POOLS) {
        const mixtrain_floats own = mixtrain_clamp_finite(MIXTRAIN_AT(pools + at));
        MIXTRAIN_AT(row + MIXTRAIN_INPUTS - MIXTRAIN_POOLS + at) = own;
        MIXTRAIN_AT(s->leads + MIXTRAIN_EXPERTS + at) = own;
    }
}

