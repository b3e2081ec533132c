MIXTRAIN_TINY mixtrain_core *mixtrain_core_of(mixtrain_state *state) { return (mixtrain_core *)(void *)(state->room + state->shift); }

/* Switches to the weights of the current region, and discards what was learnt. */
MIXTRAIN_ONCE void mixtrain_load(mixtrain_core *s) {
#if !MIXTRAIN_KEEPS_SETS
    mixtrain_expand(s->weights, s->region);
#elif MIXTRAIN_LEARNS
    int at;
    MIXTRAIN_EACH(at, MIXTRAIN_WEIGHTS) MIXTRAIN_AT(s->weights + at) = MIXTRAIN_OF(s->sets[s->region] + at);
#else
    (void)s;
#endif
#if MIXTRAIN_LEARNS
    mixtrain_restart(s);
#endif
}

/* Whether the next byte starts a region, which is then the current one. An offset is two words, the low one first. */
MIXTRAIN_HELPER int mixtrain_enters_region(mixtrain_core *s) {
#if MIXTRAIN_REGIONS && !MIXTRAIN_BY_COLUMN
    const unsigned *start = mixtrain_regions + 2 * s->region;
    if (s->region < MIXTRAIN_REGIONS && start[0] == s->offset[0] && start[1] == s->offset[1]) return (int)++s->region;
#endif
    (void)s;
    return 0;
}

#if MIXTRAIN_BY_COLUMN
/* Switches to the weights that a row's column chooses. A sequence ends where that column changes. */
static void mixtrain_choose_region(mixtrain_core *s, const float *logits) {
    const int key = MIXTRAIN_REGION_KEY(logits);
    unsigned region = MIXTRAIN_REGIONS;
    if (key != s->region_key) s->history.sequence_row = 0;
    s->region_key = key;
    while (region && (key < mixtrain_region_keys[2 * region - 2] || key > mixtrain_region_keys[2 * region - 1])) region--;
    if (region == s->region) return;
    s->region = region;
    mixtrain_load(s);
}
#endif

MIXTRAIN_ONCE void mixtrain_advance(mixtrain_core *s) {
    if (s->history.text.place) return;
    mixtrain_finish_byte(s);
    if (s->history.bytes == MIXTRAIN_RESET_BYTES) mixtrain_reset(s);
    if (MIXTRAIN_REGIONS && !++s->offset[0]) s->offset[1]++;
    if (mixtrain_enters_region(s)) mixtrain_load(s);
}

/* Starts a stream afresh, with the stored weights, after `length` bytes of text. */
MIXTRAIN_API void mixtrain_prime(mixtrain_state *state, const unsigned char *text, unsigned long length) {
    mixtrain_core *s = mixtrain_core_of(state);
#if MIXTRAIN_HAS_ONLINE
    unsigned long at;
    int place;
#endif
    s->region = s->offset[0] = s->offset[1] = s->ring_at = s->ring_bytes = 0;
#if MIXTRAIN_FALLBACK
    s->lead = 2 * MIXTRAIN_NAT;
#endif
#if MIXTRAIN_BACKUP_INPUTS || MIXTRAIN_HAS_ONLINE
    mixtrain_zero(&s->online, sizeof s->online);
#endif
#if MIXTRAIN_HAS_ONLINE
    s->online.text.partial = 1;
    for (at = 0; at < length; at++)
        for (place = 7; place >= 0; place--) mixtrain_online_push(s, text[at] >> place & 1);
#endif
    mixtrain_enters_region(s);
    mixtrain_load(s);
    while (length--) mixtrain_remember(s, *text++);
    mixtrain_reset(s);
}

/* Starts a stream. */
MIXTRAIN_API void mixtrain_init(mixtrain_state *state) {
    mixtrain_core *s;
    int at;
    mixtrain_zero(state, sizeof *state);
    state->shift = (unsigned)(0 - (MIXTRAIN_ADDRESS)state->room) % 64;
    s = mixtrain_core_of(state);
    for (at = 0; at < MIXTRAIN_EXPERTS; at++) s->present[at] = 1.0f;
    mixtrain_front_init(s);
#if MIXTRAIN_WEIGHT_BITS
    mixtrain_unpack(s);
#elif MIXTRAIN_KEEPS_SETS
    for (at = 0; at <= MIXTRAIN_REGIONS; at++) mixtrain_expand(s->sets[at], (unsigned)at);
#endif
    mixtrain_prime(state, state->room, 0);
}

/* The probability, out of 2^MIXTRAIN_PROBABILITY_BITS and never 0, that the next bit is a 1. */
MIXTRAIN_API unsigned mixtrain_predict(mixtrain_state *state, const float *logits, unsigned final_p) {
    mixtrain_core *s = mixtrain_core_of(state);
    float *row;
    if (MIXTRAIN_RESIDUAL) final_p = final_p < 1 ? 1 : final_p > MIXTRAIN_LARGEST ? MIXTRAIN_LARGEST : final_p;
    mixtrain_read_experts(s, logits, final_p);
    s->backup_p = final_p;
#if MIXTRAIN_BACKUP_INPUTS
    s->backup_p = mixtrain_backup_predict(s);
#elif MIXTRAIN_FALLBACK && !MIXTRAIN_RESIDUAL
    s->backup_p = mixtrain_probability(s->sign * s->margin);
#endif
#if MIXTRAIN_HAS_SURE_ROWS
    s->is_sure = s->margin > MIXTRAIN_SURE_LOGIT;
    if (s->is_sure)
        return MIXTRAIN_RESIDUAL ? final_p : mixtrain_fall_back(s, mixtrain_probability(s->sign * MIXTRAIN_SURE_MARGIN(s->margin, s->leads[MIXTRAIN_SPECIALIST])));
#endif
#if MIXTRAIN_BY_COLUMN
    mixtrain_choose_region(s, logits);
#endif
    row = s->window + (MIXTRAIN_LEARNS ? s->row * MIXTRAIN_ROW : 0);
    mixtrain_observe(s, logits, row);
    s->own_margin = mixtrain_forward(s, row);
#if MIXTRAIN_AFTER
    return mixtrain_fall_back(s, mixtrain_probability(s->sign * mixtrain_after_correct(s, row, logits)));
#else
    return mixtrain_fall_back(s, mixtrain_probability(s->sign * s->own_margin));
#endif
}

/* Takes in a bit that the model does not code. */
MIXTRAIN_API void mixtrain_skip(mixtrain_state *state, int bit) {
#if MIXTRAIN_HAS_ONLINE
    mixtrain_online_push(mixtrain_core_of(state), bit != 0);
#endif
    mixtrain_count_bit(mixtrain_core_of(state), bit != 0);
    mixtrain_advance(mixtrain_core_of(state));
}

/* Takes in the bit that was coded. A model that learns does so here. */
MIXTRAIN_API void mixtrain_update(mixtrain_state *state, int bit) {
    mixtrain_core *s = mixtrain_core_of(state);
    const float miss = (float)((bit != 0) != (s->sign > 0.0f));
#if MIXTRAIN_FALLBACK
    if (!(MIXTRAIN_RESIDUAL && MIXTRAIN_HAS_SURE_ROWS && s->is_sure)) mixtrain_update_lead(s, bit != 0);
#endif
#if MIXTRAIN_BACKUP_INPUTS
    mixtrain_backup_learn(s, bit != 0);
#elif MIXTRAIN_BEFORE
    mixtrain_before_learn(s, bit != 0);
#endif
    if (MIXTRAIN_HAS_SURE_ROWS && s->is_sure) {
        mixtrain_skip(state, bit);
        return;
    }
#if MIXTRAIN_AFTER
    mixtrain_after_learn(s, miss == 0.0f);
#endif
#if MIXTRAIN_HAS_ONLINE
    mixtrain_online_push(s, bit != 0);
#endif
#if MIXTRAIN_LEARNS
    mixtrain_learn(s, miss);
#endif
    mixtrain_record(s, miss, bit != 0);
    mixtrain_advance(s);
}

@INSTANCE@#if defined(MIXTRAIN_POP_CLANG)
#pragma float_control(pop)
#elif defined(MIXTRAIN_POP_GCC)
#pragma GCC pop_options
@POP_MACROS@#endif
#endif
