/* The nearest f16s, with NaN as 0 and an infinity as cmix's largest logit. */
MIXTRAIN_HELPER mixtrain_floats mixtrain_halves(mixtrain_floats x) {
    mixtrain_vector v, size, small;
    mixtrain_ints bits, is_small, is_finite;
    v.f = x;
    bits = size.i = v.i & 0x7fffffff;
    small.f = (size.f + 0.5f) - 0.5f;
    size.u = (size.u + 0xfffu + (size.u >> 13 & 1u)) & ~0x1fffu;
    is_small = (bits - 0x38800000) >> 31;
    is_finite = (bits - 0x477ff000) >> 31;
    size.i = (small.i & is_small) | (size.i & ~is_small & is_finite) | (0x41433f7d & ~is_finite & ((bits - 0x7f800001) >> 31));
    size.u |= v.u & 0x80000000u;
    return size.f;
}

#if !MIXTRAIN_PLAIN
/* A value as its trace would record it, in counts. */
static float mixtrain_level(float value, const mixtrain_field *field, float scale) {
    float number = mixtrain_bits(mixtrain_abs(value)) > 0x7f800000u ? 0.0f : value / field->step;
    const unsigned bits = mixtrain_bits(number);
    if (field->type == 1) number = mixtrain_first(mixtrain_halves(mixtrain_all(number)));
    if (field->type == 2) number = mixtrain_float((bits + 0x7fffu + (bits >> 16 & 1u)) & ~0xffffu);
    if (field->type > 2 && field->type < 7) number = (mixtrain_within(number, field->least, field->most) + 12582912.0f) - 12582912.0f;
    value = field->step * number;
    if (field->meaning == 2) return mixtrain_first(mixtrain_squashes(mixtrain_all((value - field->offset) / scale))) * 32.0f;
    if (field->meaning == 1) {
        const float p = mixtrain_within(value, 1e-7f, 0.9999999f);
        value = mixtrain_ln(p / (1.0f - p));
    }
    return value / scale;
}
#endif

#if MIXTRAIN_INTEGERS
/* The low 24 bits of a value's whole part. */
MIXTRAIN_HELPER unsigned mixtrain_integer(float value) {
    if (mixtrain_bits(mixtrain_abs(value)) > 0x7f800000u) return 0;
    return (unsigned)(int)mixtrain_within(value, -16777216.0f, 16777216.0f) & 0xffffffu;
}
#define MIXTRAIN_PLACE_IN(logits) (MIXTRAIN_PLACE < MIXTRAIN_COLUMNS ? mixtrain_integer(logits[MIXTRAIN_PLACE % MIXTRAIN_COLUMNS]) & 7u : 0u)
#endif

/* Reads the gated columns as training saw them, and finds their reference and their leads over it. */
static void mixtrain_read_experts(mixtrain_core *s, const float *logits, unsigned final_p) {
    float counts[MIXTRAIN_GATES] = {0}, logit, votes, odds;
    int at;
#if MIXTRAIN_PLAIN
    for (at = 0; at < MIXTRAIN_EXPERTS; at++) counts[at] = logits[mixtrain_columns[at]];
#else
    for (at = 0; at < MIXTRAIN_EXPERTS; at++) counts[at] = mixtrain_level(logits[mixtrain_columns[at]], mixtrain_fields + at, mixtrain_scales[at]);
#endif
    MIXTRAIN_EACH(at, MIXTRAIN_EXPERTS) {
        const mixtrain_floats scales = MIXTRAIN_OF(mixtrain_scales + at);
        if (MIXTRAIN_PLAIN) MIXTRAIN_AT(counts + at) = mixtrain_halves(MIXTRAIN_AT(counts + at)) / scales;
        MIXTRAIN_AT(counts + at) = mixtrain_rounds(MIXTRAIN_AT(counts + at));
        MIXTRAIN_AT(s->leads + at) = MIXTRAIN_AT(counts + at) * scales;
    }
    if (MIXTRAIN_RESIDUAL) {
        votes = logit = mixtrain_ln(mixtrain_share_of(final_p, 1) / mixtrain_share_of(final_p, 0));
    } else {
        logit = mixtrain_dot(s->leads, s->present) / (float)MIXTRAIN_EXPERTS;
        votes = mixtrain_dot(counts, s->present);
    }
    s->sign = votes >= 0.0f ? 1.0f : -1.0f;
    s->margin = s->sign * logit;
    odds = mixtrain_exp(-s->margin);
    s->doubt = odds / (1.0f + odds);
    s->hit_cost = mixtrain_ln(1.0f + odds);
    MIXTRAIN_EACH(at, MIXTRAIN_EXPERTS)
        MIXTRAIN_AT(s->leads + at) = s->sign * MIXTRAIN_AT(s->leads + at) - s->margin * MIXTRAIN_AT(s->present + at);
}

