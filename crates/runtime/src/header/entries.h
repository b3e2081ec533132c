MIXTRAIN_TINY mixtrain_core *mixtrain_core_of(mixtrain_state *state) { return (mixtrain_core *)(void *)(state->room + state->shift); }

/* Takes up the weights of the current region, and forgets what was learnt. */
MIXTRAIN_ONCE void mixtrain_load(mixtrain_core *s) {
    mixtrain_zero(s->weights, sizeof s->weights);
    mixtrain_add_set(s->weights, 0);
    if (MIXTRAIN_REGIONS && s->region) mixtrain_add_set(s->weights, (int)s->region);
#if MIXTRAIN_LEARNS
    mixtrain_restart(s);
#endif
}

/* Whether the next byte starts a region, which is then the current one. An offset is two words, the low one first. */
MIXTRAIN_HELPER int mixtrain_enters_region(mixtrain_core *s) {
#if MIXTRAIN_REGIONS
    const unsigned *start = mixtrain_regions + 2 * s->region;
    if (s->region < MIXTRAIN_REGIONS && start[0] == s->offset[0] && start[1] == s->offset[1]) return (int)++s->region;
#endif
    (void)s;
    return 0;
}

MIXTRAIN_ONCE void mixtrain_advance(mixtrain_core *s) {
    if (s->history.place) return;
    mixtrain_finish_byte(s);
    if (s->history.bytes == MIXTRAIN_RESET_BYTES) mixtrain_reset(s);
    if (MIXTRAIN_REGIONS && !++s->offset[0]) s->offset[1]++;
    if (mixtrain_enters_region(s)) mixtrain_load(s);
}

/* Starts a stream afresh, with the stored weights, after `length` bytes of text. */
MIXTRAIN_API void mixtrain_prime(mixtrain_state *state, const unsigned char *text, unsigned long length) {
    mixtrain_core *s = mixtrain_core_of(state);
    s->region = s->offset[0] = s->offset[1] = s->ring_at = s->ring_bytes = 0;
    mixtrain_enters_region(s);
    mixtrain_load(s);
    while (length--) mixtrain_remember(s, *text++);
    mixtrain_reset(s);
}

/* Starts a stream. */
MIXTRAIN_API void mixtrain_init(mixtrain_state *state) {
    int at;
    mixtrain_zero(state, sizeof *state);
    state->shift = (unsigned)(0 - (MIXTRAIN_ADDRESS)state->room) % 64;
    for (at = 0; at < MIXTRAIN_EXPERTS; at++) mixtrain_core_of(state)->present[at] = 1.0f;
    mixtrain_prime(state, state->room, 0);
}

/* The probability, out of 65536 and never 0, that the next bit is a 1. */
MIXTRAIN_API unsigned mixtrain_predict(mixtrain_state *state, const float *logits, unsigned final_p) {
    mixtrain_core *s = mixtrain_core_of(state);
    float *row = s->window + (MIXTRAIN_LEARNS ? s->row * MIXTRAIN_ROW : 0), logit, counts;
    int whole;
    mixtrain_observe(s, logits, final_p, row);
    s->own_margin = mixtrain_forward(s, row);
    logit = s->sign * s->own_margin;
    counts = 65534.0f * (1.0f / (1.0f + mixtrain_exp(mixtrain_abs(logit))));
    whole = (int)counts;
    if (logit >= 17.0f) return 65535;
    return (unsigned)(logit > 0.0f ? 65535 - whole - ((float)whole < counts) : 1 + whole);
}

/* Takes in the bit that was coded. A model that learns does so here. */
MIXTRAIN_API void mixtrain_update(mixtrain_state *state, int bit) {
    mixtrain_core *s = mixtrain_core_of(state);
    const float miss = (float)((bit != 0) != (s->sign > 0.0f));
#if MIXTRAIN_LEARNS
    mixtrain_learn(s, miss);
#endif
    mixtrain_record(s, miss, bit != 0);
    mixtrain_advance(s);
}

/* Takes in a bit that the model does not code. */
MIXTRAIN_API void mixtrain_skip(mixtrain_state *state, int bit) {
    mixtrain_count_bit(&mixtrain_core_of(state)->history, bit != 0);
    mixtrain_advance(mixtrain_core_of(state));
}

@INSTANCE@#if defined(MIXTRAIN_POP_CLANG)
#pragma float_control(pop)
#elif defined(MIXTRAIN_POP_GCC)
#pragma GCC pop_options
@POP_MACROS@#endif
#endif
