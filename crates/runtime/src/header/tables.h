MIXTRAIN_TINY unsigned mixtrain_mix(unsigned hash, unsigned value) {
    unsigned mixed = ((hash ^ value) + 0x3c6ef372u) * 0x9e3779b1u;
    return mixed ^ mixed >> 15;
}

MIXTRAIN_TINY mixtrain_slot *mixtrain_slot_of(mixtrain_history *h, int table) {
    return &h->slots[(h->homes[table] ^ h->node) % MIXTRAIN_TABLE_SLOTS];
}

MIXTRAIN_ONCE mixtrain_slot *mixtrain_claim(mixtrain_history *h, int table) {
    mixtrain_slot *slot = mixtrain_slot_of(h, table);
    /* A mask, because whether a context has been seen cannot be predicted. */
    const unsigned mask = 0u - (unsigned)(slot->hash == h->hashes[table]);
    int at;
    MIXTRAIN_EACH(at, 16) *(mixtrain_words *)((unsigned *)(void *)slot + at) &= mask;
    slot->hash = h->hashes[table];
    return slot;
}

MIXTRAIN_ONCE void mixtrain_tally(const mixtrain_history *h, mixtrain_slot *slot, int bit) {
    slot->counts[0] = mixtrain_settle(0.9f * slot->counts[0] + (float)!bit);
    slot->counts[1] = mixtrain_settle(0.9f * slot->counts[1] + (float)bit);
    slot->came[bit] = h->now;
}

/* Moves on to the next row, and finds its contexts. */
MIXTRAIN_ONCE void mixtrain_select(mixtrain_history *h) {
    const unsigned lead = 1u << h->place % 4;
    int table, atom;
    h->node = lead | (h->partial & (lead - 1));
    h->now++;
    for (table = 0; table < MIXTRAIN_TABLES; table++) {
        if (h->place == 0) {
            h->keys[table] = mixtrain_mix(0, (unsigned)table);
            for (atom = 0; atom < 9; atom++)
                if (mixtrain_tables[table] >> atom & 1) h->keys[table] = mixtrain_mix(h->keys[table], h->atoms[atom]);
        }
        h->hashes[table] = mixtrain_mix(h->keys[table], h->partial);
        if (lead == 1) h->homes[table] = h->hashes[table] >> (32 - MIXTRAIN_TABLE_BITS);
#ifdef __GNUC__
        /* This row's slot, and the two of which the next row's is one. */
        __builtin_prefetch(mixtrain_slot_of(h, table));
        __builtin_prefetch(&h->slots[(h->homes[table] ^ (2 * h->node & 15)) % MIXTRAIN_TABLE_SLOTS]);
        __builtin_prefetch(&h->slots[(h->homes[table] ^ (2 * h->node & 15) ^ 1) % MIXTRAIN_TABLE_SLOTS]);
#endif
    }
}

/* The atoms are bytes 1 to 3, words 1 to 3, and bytes 4 to 6, each counted back from the latest. */
MIXTRAIN_ONCE void mixtrain_push(mixtrain_history *h, int bit) {
    h->partial = 2 * h->partial + (unsigned)bit;
    if (++h->place == 8) {
        unsigned byte = h->partial - 256, *atoms = h->atoms;
        atoms[8] = atoms[7];
        atoms[7] = atoms[6];
        atoms[6] = atoms[2];
        atoms[2] = atoms[1];
        atoms[1] = atoms[0];
        atoms[0] = byte;
        if (mixtrain_letters[byte / 32] >> byte % 32 & 1) {
            atoms[3] = mixtrain_mix(atoms[3], byte);
        } else if (atoms[3]) {
            atoms[5] = atoms[4];
            atoms[4] = atoms[3];
            atoms[3] = 0;
        }
        h->partial = 1;
        h->place = 0;
    }
    mixtrain_select(h);
}

/* Takes in a bit for which there are no experts. */
MIXTRAIN_ONCE void mixtrain_count_bit(mixtrain_history *h, int bit) {
    int table;
    for (table = 0; table < MIXTRAIN_TEXT_TABLES; table++) mixtrain_tally(h, mixtrain_claim(h, table), bit);
    mixtrain_push(h, bit);
}

#if MIXTRAIN_TEXT_TABLES < MIXTRAIN_TABLES
/* Folds a row's columns into the contexts whose keys have any. */
static void mixtrain_locate(mixtrain_history *h, const float *logits) {
    const unsigned short *column = mixtrain_key_columns;
    int table;
    for (table = MIXTRAIN_TEXT_TABLES; table < MIXTRAIN_TABLES; table++, column++) {
        unsigned hash = MIXTRAIN_LACKS_TEXT ? mixtrain_mix(mixtrain_mix(0, (unsigned)table), MIXTRAIN_PLACE_IN(logits)) : h->hashes[table];
        for (; *column < MIXTRAIN_COLUMNS; column++) hash = mixtrain_mix(hash, mixtrain_integer(logits[*column]));
        h->hashes[table] = hash;
        h->homes[table] = hash >> (32 - MIXTRAIN_TABLE_BITS) ^ h->node;
    }
}
#endif

/* About 3 for the last byte, and 0 for never or two megabytes ago. `seen` becomes 1 where `then` is not never. */
MIXTRAIN_ONCE mixtrain_floats mixtrain_freshness(unsigned now, const float *then, mixtrain_floats *seen) {
    mixtrain_vector v, age;
    v.f = MIXTRAIN_OF(then);
    age.u = (now - v.u) & 0x7fffffffu;
    v.u = (v.u | (0u - v.u)) >> 31;
    *seen = MIXTRAIN_TO_FLOATS(v.i);
    return *seen * (3.3f - 0.2f * mixtrain_rough_lns(1.0f + MIXTRAIN_TO_FLOATS(age.i)));
}

/* Writes the contexts' columns: three of errors, three of recency and four of counts, each for all that have it. */
static float *mixtrain_read_tables(mixtrain_core *s, float *out) {
    mixtrain_history *h = &s->history;
    const float sign = s->sign;
    const int likely = sign > 0.0f;
    /* The slots' first twelve words, a slot to a lane. The columns then take their place. */
    union { float f[12][16]; unsigned u[12][16]; } w;
    int table, at;
    if (MIXTRAIN_TABLES % MIXTRAIN_LANES) mixtrain_zero(&w, sizeof w);
    for (table = 0; table < MIXTRAIN_TABLES; table++) mixtrain_claim(h, table);
    for (table = 0; table < MIXTRAIN_TABLES; table++) {
        const mixtrain_slot *slot = mixtrain_slot_of(h, table);
        w.f[0][table] = slot->errors[0];
        w.f[1][table] = slot->errors[1];
        w.f[2][table] = slot->variances[0];
        w.f[3][table] = slot->errors[2];
        w.u[4][table] = slot->visited;
        w.f[5][table] = slot->logit;
        w.f[6][table] = slot->counts[likely];
        w.f[7][table] = slot->counts[!likely];
        w.u[8][table] = slot->came[likely];
        w.u[9][table] = slot->came[!likely];
        w.f[10][table] = slot->variances[1];
        w.f[11][table] = slot->variances[2];
    }
    MIXTRAIN_EACH(at, MIXTRAIN_TABLES) {
        const mixtrain_floats pro = MIXTRAIN_AT(w.f[6] + at), con = MIXTRAIN_AT(w.f[7] + at);
        mixtrain_floats seen;
        MIXTRAIN_AT(w.f[0] + at) = 3.0f * sign * MIXTRAIN_AT(w.f[0] + at) / (MIXTRAIN_AT(w.f[2] + at) + 1.5f);
        MIXTRAIN_AT(w.f[1] + at) = 3.0f * sign * MIXTRAIN_AT(w.f[1] + at) / (MIXTRAIN_AT(w.f[10] + at) + 1.5f);
        MIXTRAIN_AT(w.f[2] + at) = mixtrain_squashes(MIXTRAIN_AT(w.f[2] + at));
        MIXTRAIN_AT(w.f[3] + at) = 2.0f * sign * MIXTRAIN_AT(w.f[3] + at) / (MIXTRAIN_AT(w.f[11] + at) + 1.0f);
        MIXTRAIN_AT(w.f[4] + at) = mixtrain_freshness(h->now, w.f[4] + at, &seen);
        MIXTRAIN_AT(w.f[5] + at) = seen * mixtrain_squashes(sign * MIXTRAIN_AT(w.f[5] + at) - s->margin);
        MIXTRAIN_AT(w.f[6] + at) = 0.7f * (mixtrain_rough_lns(pro + 0.4f) - mixtrain_rough_lns(con + 0.4f));
        MIXTRAIN_AT(w.f[7] + at) = mixtrain_squashes(2.0f * (mixtrain_rough_lns(1.0f + pro * (0.5f / (1.0f - s->doubt + 1e-6f))) -
                                                             mixtrain_rough_lns(1.0f + con * (0.5f / (s->doubt + 1e-6f)))));
        MIXTRAIN_AT(w.f[8] + at) = mixtrain_freshness(h->now, w.f[8] + at, &seen);
        MIXTRAIN_AT(w.f[9] + at) = mixtrain_freshness(h->now, w.f[9] + at, &seen);
    }
    for (at = 0; at < MIXTRAIN_TABLE_COLUMNS; at++) *out++ = w.f[mixtrain_picks[at] / 16][mixtrain_picks[at] % 16];
    return out;
}

static void mixtrain_record_tables(mixtrain_core *s, float error, int bit) {
    mixtrain_history *h = &s->history;
    const float variance = s->doubt * (1.0f - s->doubt);
    int table, at;
    for (table = 0; table < MIXTRAIN_TABLES; table++) {
        mixtrain_slot *slot = mixtrain_slot_of(h, table);
        const float fading = 4096.0f / (4096.0f + (float)(int)((h->now - slot->visited) & 0x7fffffffu));
        const float decays[3] = {0.98f, 0.6f, fading};
        for (at = 0; at < 3; at++) {
            slot->errors[at] = decays[at] * slot->errors[at] + error;
            slot->variances[at] = decays[at] * slot->variances[at] + variance;
        }
        slot->logit = s->sign * s->margin;
        slot->visited = h->now;
        mixtrain_tally(h, slot, bit);
    }
}

