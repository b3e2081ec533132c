/* A recurrent layer on one row. `sums` has the parts keep, update and shown, and room for a fourth. */
MIXTRAIN_HELPER void mixtrain_recurrent_forward(float *sums, int hidden, float *cell, float *out) {
    int at;
    MIXTRAIN_EACH(at, hidden) {
        float *own = sums + at;
        const mixtrain_floats keep = mixtrain_sigmoids(MIXTRAIN_AT(own)), open = mixtrain_sigmoids(MIXTRAIN_AT(own + 2 * hidden));
        const mixtrain_floats gate = MIXTRAIN_AT(own + 2 * hidden) * open, update = MIXTRAIN_AT(own + hidden);
        const mixtrain_floats carried = keep * (MIXTRAIN_AT(cell + at) - update), after = update + carried;
        MIXTRAIN_AT(cell + at) = after;
        MIXTRAIN_AT(out + at) = gate * after;
        if (MIXTRAIN_LEARNS) {
            MIXTRAIN_AT(own) = mixtrain_clamp_finite(carried);
            MIXTRAIN_AT(own + hidden) = keep;
            MIXTRAIN_AT(own + 2 * hidden) = mixtrain_clamp_finite(after * (open + gate * (1.0f - open)));
            MIXTRAIN_AT(own + 3 * hidden) = mixtrain_clamp_finite(gate);
        }
    }
}

MIXTRAIN_HELPER void mixtrain_recurrent_backward(float *sums, int hidden, float *later, const float *back) {
    int at;
    MIXTRAIN_EACH(at, hidden) {
        float *own = sums + at;
        const mixtrain_floats out = MIXTRAIN_OF(back + at);
        const mixtrain_floats cell = mixtrain_clamp_finite(MIXTRAIN_AT(later + at) + out * MIXTRAIN_AT(own + 3 * hidden));
        const mixtrain_floats kept = mixtrain_clamp_finite(cell * MIXTRAIN_AT(own + hidden)), update = cell - kept;
        MIXTRAIN_AT(later + at) = kept;
        MIXTRAIN_AT(own) = mixtrain_clamp_finite(update * MIXTRAIN_AT(own));
        MIXTRAIN_AT(own + hidden) = update;
        MIXTRAIN_AT(own + 2 * hidden) = mixtrain_clamp_finite(out * MIXTRAIN_AT(own + 2 * hidden));
    }
}

