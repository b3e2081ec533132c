#if MIXTRAIN_KEEPS_SETS && !MIXTRAIN_LEARNS
#define MIXTRAIN_WEIGHTS_OF(s) (s)->sets[(s)->region]
#else
#define MIXTRAIN_WEIGHTS_OF(s) (s)->weights
#endif

/* Finds a row's reference, and the gated columns' leads over it. The sign of `votes` says which bit is likelier. */
static void mixtrain_read_experts(mixtrain_core *s, const float *logits, unsigned final_p) {
    float logit, votes;
    int at;
    mixtrain_read_quantised(s->quantised, logits, 0, MIXTRAIN_EXPERTS - MIXTRAIN_BEFORE);
#if MIXTRAIN_POOLED
    mixtrain_read_quantised(s->pooled, logits, MIXTRAIN_EXPERTS + MIXTRAIN_SIDES, MIXTRAIN_POOLED);
#endif
#if MIXTRAIN_BEFORE
    mixtrain_before_predict(s, logits);
#endif
    MIXTRAIN_EACH(at, MIXTRAIN_EXPERTS) MIXTRAIN_AT(s->leads + at) = MIXTRAIN_AT(s->quantised + at) * MIXTRAIN_OF(mixtrain_scales + at);
    if (MIXTRAIN_RESIDUAL) votes = logit = mixtrain_ln(mixtrain_share_of(final_p, 1) / mixtrain_share_of(final_p, 0));
    else if (MIXTRAIN_BEFORE) votes = logit = s->leads[MIXTRAIN_EXPERTS - 1];
    else logit = mixtrain_front_reference(s, &votes);
    s->sign = votes >= 0.0f ? 1.0f : -1.0f;
    s->margin = s->sign * logit;
    MIXTRAIN_EACH(at, MIXTRAIN_EXPERTS)
        MIXTRAIN_AT(s->leads + at) = s->sign * MIXTRAIN_AT(s->leads + at) - s->margin * MIXTRAIN_AT(s->present + at);
}

/* The model's margin, from the inputs at the start of `row`. */
static float mixtrain_forward(mixtrain_core *s, float *row) {
    const mixtrain_layer *layer;
    int at;
    mixtrain_front_forward(s, row, MIXTRAIN_WEIGHTS_OF(s));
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

