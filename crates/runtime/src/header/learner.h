/* Starts to learn afresh from the stored weights. */
static void mixtrain_restart(mixtrain_core *s) {
    int at;
    mixtrain_zero(&s->learner, sizeof s->learner);
    s->row = 0;
    MIXTRAIN_EACH(at, MIXTRAIN_WEIGHTS)
        MIXTRAIN_AT(s->learner.anchor + at) = MIXTRAIN_AT(s->weights + at) = mixtrain_clamp_finite(MIXTRAIN_AT(s->weights + at));
}

/* Turns the sums of the layer before `above` into their gradient. */
static void mixtrain_backward(mixtrain_core *s, const mixtrain_layer *above) {
    const mixtrain_layer *below = above - 1;
    const float *weights = s->weights + above->weights_at;
    const int hidden = below->hidden, cols = above->cols;
    float *transposed = s->learner.transposed, back[MIXTRAIN_WIDEST], later[MIXTRAIN_WIDEST];
    int input, col, row, at;
    mixtrain_zero(transposed, sizeof(float) * (unsigned)(hidden * cols));
    for (input = 0; input < above->inputs; input++)
        for (col = 0; col < cols; col++) transposed[col * hidden + input] = *weights++;
    for (row = MIXTRAIN_WINDOW; row--;) {
        float *own = s->window + row * MIXTRAIN_ROW;
        mixtrain_product(back, s->learner.zeros, hidden, own + above->sums_at, 1, transposed, hidden, cols);
        MIXTRAIN_EACH(at, hidden) MIXTRAIN_AT(back + at) = mixtrain_clamp_finite(MIXTRAIN_AT(back + at));
        if (row + 1 == MIXTRAIN_WINDOW || s->starts[(row + 1) % MIXTRAIN_WINDOW]) mixtrain_zero(later, sizeof later);
        MIXTRAIN_BY_KIND(below->kind, _backward, (own + below->sums_at, hidden, later, back));
    }
}

/* One step of RMSprop on a layer, with a pull towards its stored weights. Returns how far its gradient agrees with
 * the trace of earlier steps. */
static float mixtrain_descend(mixtrain_core *s, const mixtrain_layer *layer, float rate) {
    mixtrain_learner *l = &s->learner;
    const float one = 1.0f, share = 1.0f / l->steps;
    const int cols = layer->cols;
    float gradient[MIXTRAIN_WIDEST], agreement[16] = {0};
    int row, col, at = layer->weights_at;
    for (row = 0; row <= layer->inputs; row++) {
        const int is_bias = row == layer->inputs;
        mixtrain_product(gradient, l->zeros, cols, is_bias ? &one : s->window + layer->inputs_at + row, is_bias ? 0 : MIXTRAIN_ROW,
                         s->window + layer->sums_at, MIXTRAIN_ROW, MIXTRAIN_WINDOW);
        for (col = 0; col < cols; col += MIXTRAIN_LANES, at += MIXTRAIN_LANES) {
            const mixtrain_floats own = mixtrain_clamp_finite(MIXTRAIN_AT(gradient + col));
            const mixtrain_floats trace = MIXTRAIN_AT(l->trace + at), weight = MIXTRAIN_AT(s->weights + at);
            mixtrain_floats step;
            mixtrain_vector root;
            root.f = MIXTRAIN_AT(l->second + at) += share * (own * own + 1e-6f - MIXTRAIN_AT(l->second + at));
            root.u = 0x5f3759dfu - (root.u >> 1);
            step = own * root.f;
            MIXTRAIN_AT(agreement + col % 16) += own * trace;
            MIXTRAIN_AT(l->trace + at) = (0.998f * trace + step + 1e-9f) - 1e-9f;
            MIXTRAIN_AT(s->weights + at) = mixtrain_clamp_finite(weight - (rate * step + 2e-4f * (weight - MIXTRAIN_AT(l->anchor + at))));
        }
    }
    MIXTRAIN_EACH(col, 8) MIXTRAIN_AT(agreement + col) += MIXTRAIN_AT(agreement + col + 8);
    return mixtrain_sum(agreement);
}

/* Stores the predicted row's gradient at the gates, and takes a learning step if the window is full. */
static void mixtrain_learn(mixtrain_core *s, float miss) {
    mixtrain_learner *l = &s->learner;
    const mixtrain_layer *layer = mixtrain_layers + MIXTRAIN_LAYERS, *lowest = mixtrain_layers;
    const float slope = miss - 1.0f / (1.0f + mixtrain_exp(s->own_margin));
    float *gates = s->window + s->row * MIXTRAIN_ROW + layer->sums_at, rate, agreement = 0.0f;
    int at;
    MIXTRAIN_EACH(at, MIXTRAIN_GATES) MIXTRAIN_AT(gates + at) = mixtrain_clamp_finite(slope * (0.25f * MIXTRAIN_AT(s->leads + at)));
    gates[MIXTRAIN_GATED] = slope;
    s->starts[s->row] = s->history.sequence_row == 0;
    if (++s->row < MIXTRAIN_WINDOW) return;
    s->row = 0;
    l->steps = mixtrain_within(l->steps + 1.0f, 0.0f, 1024.0f);
    rate = MIXTRAIN_RATE * mixtrain_exp(l->level) * mixtrain_within(l->steps / 32.0f, 0.0f, 1.0f);
    while (lowest != layer && !lowest->learns) lowest++;
    for (;; layer--) {
        if (MIXTRAIN_LAYERS && layer != lowest) mixtrain_backward(s, layer);
        if (layer->learns) agreement += mixtrain_descend(s, layer, rate);
        if (layer == lowest) break;
    }
    agreement = mixtrain_flush_subnormal(agreement);
    l->size += (mixtrain_abs(agreement) + 1e-9f - l->size) / mixtrain_within(l->steps, 0.0f, 256.0f);
    l->level = mixtrain_within(l->level + 0.01f * mixtrain_within(agreement / l->size, -8.0f, 8.0f), -3.0f, 3.0f);
}

