/* A dense layer on one row. A model that learns keeps the output's slope in `sums`. */
MIXTRAIN_HELPER void mixtrain_dense_forward(float *sums, int hidden, float *cell, float *out) {
    int at;
    (void)cell;
    MIXTRAIN_EACH(at, hidden) {
        const mixtrain_floats gate = mixtrain_sigmoids(MIXTRAIN_AT(sums + at)), value = MIXTRAIN_AT(sums + at) * gate;
        MIXTRAIN_AT(out + at) = value;
        if (MIXTRAIN_LEARNS) MIXTRAIN_AT(sums + at) = mixtrain_clamp_finite(gate + value * (1.0f - gate));
    }
}

MIXTRAIN_HELPER void mixtrain_dense_backward(float *sums, int hidden, float *later, const float *back) {
    int at;
    (void)later;
    MIXTRAIN_EACH(at, hidden) MIXTRAIN_AT(sums + at) = mixtrain_clamp_finite(MIXTRAIN_AT(sums + at) * MIXTRAIN_OF(back + at));
}

