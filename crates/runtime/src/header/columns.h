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

#if MIXTRAIN_UNIFORM
/* Logits as their trace would record them, where it has all in one type: 0 f32, 1 f16, 2 bf16, or 3 to 6 an integer.
 * If the trace has them quantised already, this only divides them by its step, and leaves the rounding to the caller. */
MIXTRAIN_TINY mixtrain_floats mixtrain_recorded(mixtrain_floats x) {
    mixtrain_vector v;
    v.f = x;
    if (MIXTRAIN_FIELD_TYPE == 1 && MIXTRAIN_FIELD_STEP_IS_ONE) return mixtrain_halves(x);
    v.i &= ((v.i & 0x7fffffff) - 0x7f800001) >> 31;
    if (!MIXTRAIN_FIELD_STEP_IS_ONE) v.f /= MIXTRAIN_FIELD_STEP;
    if (MIXTRAIN_FIELD_IS_QUANTISED) return v.f;
    if (MIXTRAIN_FIELD_TYPE == 1) v.f = mixtrain_halves(v.f);
    if (MIXTRAIN_FIELD_TYPE == 2) v.u = (v.u + 0x7fffu + (v.u >> 16 & 1u)) & ~0xffffu;
    if (MIXTRAIN_FIELD_TYPE > 2) {
        /* The limits are the float bit patterns of the type's maximum, and of the absolute value of its minimum. */
        const mixtrain_ints limit = MIXTRAIN_FIELD_MOST + ((v.i >> 31) & (MIXTRAIN_FIELD_LEAST - MIXTRAIN_FIELD_MOST));
        const mixtrain_ints excess = (v.i & 0x7fffffff) - limit;
        v.i -= excess & ~(excess >> 31);
        v.f = (v.f + 12582912.0f) - 12582912.0f;
    }
    if (!MIXTRAIN_FIELD_STEP_IS_ONE) v.f *= MIXTRAIN_FIELD_STEP;
    return v.f;
}
#endif

#if !MIXTRAIN_UNIFORM || MIXTRAIN_SIDES
/* A value as its trace would record it, in int8 steps. */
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

/* The quantised values of `count` predictions, as training saw them. They are those from `first` on in `mixtrain_columns`. */
MIXTRAIN_ONCE void mixtrain_read_quantised(float *quantised, const float *logits, int first, int count) {
    int at;
#if MIXTRAIN_UNIFORM
    /* Columns that lie side by side are read in whole vectors, as far as those go. The others are gathered first. */
    const int is_run = mixtrain_columns[first + count - 1] - mixtrain_columns[first] == count - 1;
    const int direct = is_run ? count - count % MIXTRAIN_LANES : 0;
    const float *run = logits + mixtrain_columns[first];
    for (at = direct; at < count; at++) quantised[at] = logits[mixtrain_columns[first + at]];
    MIXTRAIN_EACH(at, count) {
        mixtrain_floats own = mixtrain_recorded(MIXTRAIN_OF((at < direct ? run : quantised) + at));
        if (!MIXTRAIN_FIELD_IS_QUANTISED) own /= MIXTRAIN_OF(mixtrain_scales + first + at);
        MIXTRAIN_AT(quantised + at) = mixtrain_rounds(own);
    }
#else
    for (at = 0; at < count; at++) quantised[at] = mixtrain_level(logits[mixtrain_columns[first + at]], mixtrain_fields + first + at, mixtrain_scales[first + at]);
    MIXTRAIN_EACH(at, count) MIXTRAIN_AT(quantised + at) = mixtrain_rounds(MIXTRAIN_AT(quantised + at));
#endif
}

