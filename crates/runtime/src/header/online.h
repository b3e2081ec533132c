#if MIXTRAIN_ONLINE_INPUTS
/* The online mixer's probability: the reference plus a learnt sum of all experts' quantised logits. */
static unsigned mixtrain_online_predict(mixtrain_core *s) {
    int at;
    MIXTRAIN_EACH(at, MIXTRAIN_ONLINE_INPUTS) MIXTRAIN_AT(s->online_inputs + at) = MIXTRAIN_OF(MIXTRAIN_ALL_EXPERTS(s) + at);
    return mixtrain_probability(s->sign * s->margin + mixtrain_dot(s->online_weights, s->online_inputs, MIXTRAIN_ONLINE_INPUTS));
}

/* A step of normalised SGD, unless the error is under 2^-14. */
static void mixtrain_online_learn(mixtrain_core *s, int bit) {
    const float error = mixtrain_share_of(s->backup_p, !bit) / (float)(MIXTRAIN_LARGEST + 1u);
    float step;
    int at;
    if (error < 6.103515625e-5f) return;
    step = MIXTRAIN_ONLINE_RATE * error / (mixtrain_dot(s->online_inputs, s->online_inputs, MIXTRAIN_ONLINE_INPUTS) + 128.0f * MIXTRAIN_ONLINE_INPUTS);
    if (!bit) step = -step;
    MIXTRAIN_EACH(at, MIXTRAIN_ONLINE_INPUTS) MIXTRAIN_AT(s->online_weights + at) += step * MIXTRAIN_OF(s->online_inputs + at);
}
#endif

