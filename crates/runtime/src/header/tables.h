MIXTRAIN_TINY unsigned mixtrain_mix(unsigned hash, unsigned value) {
    unsigned mixed = ((hash ^ value) + 0x3c6ef372u) * 0x9e3779b1u;
    return mixed ^ mixed >> 15;
}

/* The same in each lane. */
MIXTRAIN_TINY mixtrain_words mixtrain_mixes(mixtrain_words hashes, unsigned value) {
    const mixtrain_words mixed = ((hashes ^ value) + 0x3c6ef372u) * 0x9e3779b1u;
    return mixed ^ mixed >> 15;
}

#define MIXTRAIN_WORDS_AT(words) (*(mixtrain_words *)(void *)(words))
#ifdef __GNUC__
#define MIXTRAIN_PREFETCH(s, slot) __builtin_prefetch((s)->slots + (slot) % MIXTRAIN_TABLE_SLOTS)
#else
#define MIXTRAIN_PREFETCH(s, slot) (void)0
#endif

/* A context's slot, which is emptied unless it already holds that context's statistics. */
MIXTRAIN_TINY mixtrain_slot *mixtrain_claim(mixtrain_core *s, int table) {
    mixtrain_slot *slot = s->slots + s->history.slots[table];
    /* This masks instead of branching, since a branch on whether a context has been seen would be mispredicted. */
    const unsigned hash = s->history.hashes[table], generation = s->generation, mask = 0u - (unsigned)!((slot->hash ^ hash) | (slot->generation ^ generation));
    int at;
    MIXTRAIN_EACH(at, 12) MIXTRAIN_WORDS_AT((unsigned *)(void *)slot + at) &= mask;
    slot->hash = hash;
    slot->generation = generation;
    return slot;
}

/* Each row has a value for each of a slot's sums. 0: the fixed decays. 1: a mask of the sums that decay by `fading`.
 * 2: the term that flushes subnormal counts. 3: the decays on a bit without experts. 4 and 5: what a 0 and a 1 add. */
static const float mixtrain_updates[6][8] = {
    {0.98f, 0.6f, 0, 0.98f, 0.6f, 0, 0.9f, 0.9f}, {0, 0, 1, 0, 0, 1, 0, 0}, {0, 0, 0, 0, 0, 0, 1e-9f, 1e-9f},
    {1, 1, 1, 1, 1, 1, 0.9f, 0.9f}, {0, 0, 0, 0, 0, 0, 1, 0}, {0, 0, 0, 0, 0, 0, 0, 1},
};

MIXTRAIN_TINY void mixtrain_add_to_sums(mixtrain_slot *slot, int at, mixtrain_floats decays, const float *news) {
    const mixtrain_floats flush = MIXTRAIN_OF(mixtrain_updates[2] + at);
    MIXTRAIN_AT(slot->sums + at) = (decays * MIXTRAIN_AT(slot->sums + at) + MIXTRAIN_OF(news + at) + flush) - flush;
}

/* Moves on to the next row, and finds its contexts' slots. A half byte's slots lie within 16 of a base slot, `homes`. */
MIXTRAIN_ONCE void mixtrain_select(mixtrain_core *s) {
    mixtrain_history *h = &s->history;
    const unsigned lead = 1u << h->text.place % 4, node = lead | (h->text.partial & (lead - 1));
    int table, atom;
    h->now++;
    MIXTRAIN_EACH(table, MIXTRAIN_TABLES) {
        mixtrain_words hashes = MIXTRAIN_WORDS_AT(h->keys + table);
        if (h->text.place == 0) {
            const mixtrain_words own = *(const mixtrain_words *)(mixtrain_tables + table);
            hashes = mixtrain_mixes(own >> 9, 0);
            for (atom = 0; atom < 9; atom++) hashes ^= (hashes ^ mixtrain_mixes(hashes, h->text.atoms[atom])) & (0u - (own >> atom & 1u));
            MIXTRAIN_WORDS_AT(h->keys + table) = hashes;
        }
        MIXTRAIN_WORDS_AT(h->hashes + table) = hashes = mixtrain_mixes(hashes, h->text.partial);
        if (lead == 1) MIXTRAIN_WORDS_AT(h->homes + table) = hashes >> (32 - MIXTRAIN_TABLE_BITS);
        MIXTRAIN_WORDS_AT(h->slots + table) = MIXTRAIN_WORDS_AT(h->homes + table) ^ node;
    }
    /* Prefetch a half byte's first slot, and both slots that the next row may need. */
    for (table = 0; table < (lead == 1 ? MIXTRAIN_TEXT_TABLES : 0); table++) MIXTRAIN_PREFETCH(s, h->slots[table]);
    for (table = 0; table < (lead < 8 ? MIXTRAIN_TEXT_TABLES : 0); table++) {
        MIXTRAIN_PREFETCH(s, h->homes[table] ^ 2 * node);
        MIXTRAIN_PREFETCH(s, h->homes[table] ^ (2 * node + 1));
    }
}

/* Appends a bit. If that finishes a byte, `is_letter` says whether words are made of it. The atoms are bytes 1 to 3,
 * words 1 to 3, and bytes 4 to 6, each counted back from the latest. */
MIXTRAIN_HELPER void mixtrain_push_text(mixtrain_text *text, int bit, int is_letter) {
    unsigned *atoms = text->atoms;
    text->partial = 2 * text->partial + (unsigned)bit;
    if (++text->place < 8) return;
    atoms[8] = atoms[7];
    atoms[7] = atoms[6];
    atoms[6] = atoms[2];
    atoms[2] = atoms[1];
    atoms[1] = atoms[0];
    atoms[0] = text->partial - 256;
    if (is_letter) {
        atoms[3] = mixtrain_mix(atoms[3], atoms[0]);
    } else if (atoms[3]) {
        atoms[5] = atoms[4];
        atoms[4] = atoms[3];
        atoms[3] = 0;
    }
    text->partial = 1;
    text->place = 0;
}

MIXTRAIN_ONCE void mixtrain_push(mixtrain_core *s, int bit) {
    const unsigned byte = (2 * s->history.text.partial + (unsigned)bit) & 255u;
    mixtrain_push_text(&s->history.text, bit, (int)(mixtrain_letters[byte / 32] >> byte % 32 & 1));
    mixtrain_select(s);
}

/* Counts a bit for which there are no experts: earlier text, or a skipped row. */
MIXTRAIN_ONCE void mixtrain_count_bit(mixtrain_core *s, int bit) {
    int table, at;
    for (table = 0; table < MIXTRAIN_TEXT_TABLES; table++) {
        mixtrain_slot *slot = mixtrain_claim(s, table);
        MIXTRAIN_EACH(at, 8) mixtrain_add_to_sums(slot, at, MIXTRAIN_OF(mixtrain_updates[3] + at), mixtrain_updates[4 + bit]);
        slot->last_seen[bit] = s->history.now;
    }
    mixtrain_push(s, bit);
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
        h->slots[table] = hash >> (32 - MIXTRAIN_TABLE_BITS);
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
    for (at = 0; at < (MIXTRAIN_TABLES % MIXTRAIN_LANES ? 12 : 0); at++) MIXTRAIN_AT(w.f[at] + MIXTRAIN_TABLES / MIXTRAIN_LANES * MIXTRAIN_LANES % 16) = mixtrain_all(0.0f);
    for (table = 0; table < MIXTRAIN_TABLES; table++) mixtrain_claim(s, table);
    for (table = 0; table < MIXTRAIN_TABLES; table++) {
        const mixtrain_slot *slot = s->slots + h->slots[table];
        w.f[0][table] = slot->sums[0];
        w.f[1][table] = slot->sums[1];
        w.f[2][table] = slot->sums[3];
        w.f[3][table] = slot->sums[2];
        w.u[4][table] = slot->visited;
        w.f[5][table] = slot->logit;
        w.f[6][table] = slot->sums[6 + likely];
        w.f[7][table] = slot->sums[7 - likely];
        w.u[8][table] = slot->last_seen[likely];
        w.u[9][table] = slot->last_seen[!likely];
        w.f[10][table] = slot->sums[4];
        w.f[11][table] = slot->sums[5];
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
        MIXTRAIN_AT(w.f[7] + at) = mixtrain_squashes(2.0f * (mixtrain_rough_lns(1.0f + pro * (0.5f / (1.0f - s->p_miss + 1e-6f))) -
                                                             mixtrain_rough_lns(1.0f + con * (0.5f / (s->p_miss + 1e-6f)))));
        MIXTRAIN_AT(w.f[8] + at) = mixtrain_freshness(h->now, w.f[8] + at, &seen);
        MIXTRAIN_AT(w.f[9] + at) = mixtrain_freshness(h->now, w.f[9] + at, &seen);
    }
#if MIXTRAIN_HOLDERS_COME_FIRST
    for (at = 0; at < 10; out += mixtrain_holders[at++]) MIXTRAIN_EACH(table, MIXTRAIN_TABLES) MIXTRAIN_AT(out + table) = MIXTRAIN_AT(w.f[at] + table);
#else
    for (at = 0; at < MIXTRAIN_TABLE_COLUMNS; at++) *out++ = w.f[mixtrain_picks[at] / 16][mixtrain_picks[at] % 16];
#endif
    return out;
}

/* Updates each context's statistics with a bit and the reference's error on it. */
static void mixtrain_record_tables(mixtrain_core *s, float error, int bit) {
    const float variance = s->p_miss * (1.0f - s->p_miss), logit = s->sign * s->margin;
    const float news[8] = {error, error, error, variance, variance, variance, (float)!bit, (float)bit};
    const unsigned now = s->history.now;
    int table, at;
    for (table = 0; table < MIXTRAIN_TABLES; table++) {
        mixtrain_slot *slot = s->slots + s->history.slots[table];
        const float fading = 4096.0f / (4096.0f + (float)(int)((now - slot->visited) & 0x7fffffffu));
        MIXTRAIN_EACH(at, 8)
            mixtrain_add_to_sums(slot, at, MIXTRAIN_OF(mixtrain_updates[0] + at) + fading * MIXTRAIN_OF(mixtrain_updates[1] + at), news);
        slot->logit = logit;
        slot->visited = slot->last_seen[bit] = now;
    }
}

