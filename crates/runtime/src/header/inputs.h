MIXTRAIN_ONCE void mixtrain_remember(mixtrain_core *s, unsigned byte) {
    s->ring[s->ring_at] = (unsigned char)byte;
    s->ring_at = (s->ring_at + 1) % sizeof s->ring;
    s->ring_bytes += s->ring_bytes != MIXTRAIN_PRIME_BYTES;
}

/* Clears all state, then primes the tables with the last bytes, as training does with the text before a block. */
MIXTRAIN_ONCE void mixtrain_reset(mixtrain_core *s) {
    mixtrain_history *h = &s->history;
    unsigned back;
    int place;
    mixtrain_zero(h, sizeof *h);
    h->text.partial = 1;
    if (!++s->generation) mixtrain_zero(s->slots, sizeof s->slots);
    mixtrain_select(s);
    for (back = s->ring_bytes; back; back--)
        for (place = 7; place >= 0; place--)
            mixtrain_count_bit(s, s->ring[(s->ring_at + sizeof s->ring - back) % sizeof s->ring] >> place & 1);
}

/* How the experts disagree, before it is squashed. */
MIXTRAIN_HELPER void mixtrain_read_spread(mixtrain_core *s, float *out) {
    float p_misses[MIXTRAIN_GATES], highest = 0.0f, lowest = 0.0f;
    int at;
    MIXTRAIN_EACH(at, MIXTRAIN_EXPERTS) MIXTRAIN_AT(p_misses + at) = mixtrain_sigmoids(-(s->margin + MIXTRAIN_AT(s->leads + at)));
    /* Floats of one sign sort as their bit patterns do, and comparing those as integers needs no branch. */
    for (at = 0; at < MIXTRAIN_EXPERTS; at++) {
        const unsigned bits = mixtrain_bits(s->leads[at]) & (0u - mixtrain_ordinary[at]);
        highest = mixtrain_float((int)bits > (int)mixtrain_bits(highest) ? bits : mixtrain_bits(highest));
        lowest = mixtrain_float(bits > (mixtrain_bits(lowest) | 0x80000000u) ? bits : mixtrain_bits(lowest));
    }
    out[0] = 32.0f * mixtrain_dot(s->leads, s->leads, MIXTRAIN_EXPERTS) / (float)MIXTRAIN_EXPERTS;
    out[1] = highest;
    out[2] = lowest;
    out[3] = 4.0f * ((s->p_miss - mixtrain_dot(p_misses, s->present, MIXTRAIN_EXPERTS) / (float)MIXTRAIN_EXPERTS) / (s->p_miss * (1.0f - s->p_miss) + 1e-5f));
}

/* The last `count` of some bits, the highest first. */
MIXTRAIN_ONCE void mixtrain_write_bits(float *out, unsigned bits, unsigned count) {
    while (count--) *out++ = (float)(int)(bits >> count & 1) - 0.5f;
}

/* Writes a row's inputs from left to right, and may write a vector past their end. */
static void mixtrain_observe(mixtrain_core *s, const float *logits, float *out) {
    mixtrain_history *h = &s->history;
    float *context, single[16] = {0};
    int at;
    const float odds = mixtrain_exp(-s->margin);
    s->p_miss = odds / (1.0f + odds);
    s->hit_cost = mixtrain_ln(1.0f + odds);
    (void)logits;
    MIXTRAIN_EACH(at, MIXTRAIN_EXPERTS) MIXTRAIN_AT(out + at) = mixtrain_squashes(2.0f * MIXTRAIN_AT(s->leads + at));
    out += MIXTRAIN_EXPERTS;
    MIXTRAIN_EACH(at, MIXTRAIN_MEANS) MIXTRAIN_AT(out + at) = mixtrain_squashes(MIXTRAIN_OF(mixtrain_gains + at) * MIXTRAIN_AT(h->means + at));
    out += MIXTRAIN_MEANS;

    /* The other values that are squashed: four of spread, five of spans, and the margin. */
    if (MIXTRAIN_SPREAD) mixtrain_read_spread(s, single);
    single[4] = 3.0f * h->byte_gain;
    single[5] = 3.0f * h->word_gain;
    single[6] = h->byte_cost;
    single[7] = h->word_cost;
    single[8] = h->last_byte_cost;
    single[9] = s->margin;
    MIXTRAIN_EACH(at, 10) MIXTRAIN_AT(single + at) = mixtrain_squashes(MIXTRAIN_AT(single + at));
    single[0] *= 0.6f;

    *out++ = 0.25f * s->margin;
    *out++ = single[9];
    *out++ = 2.0f * (s->hit_cost + s->margin * s->p_miss);
    *out++ = s->sign;
#if MIXTRAIN_BYTE_INPUTS
    mixtrain_zero(out, 16 * sizeof *out);
    out[h->text.place] = 1.0f;
    mixtrain_write_bits(out + 8, h->text.partial, h->text.place);
    mixtrain_write_bits(out + 15, h->text.atoms[0], 8);
    out += 23;
#endif
    context = out;
#if MIXTRAIN_TEXT_TABLES < MIXTRAIN_TABLES
    mixtrain_locate(h, logits);
#endif
    out = mixtrain_read_tables(s, out);
    for (at = MIXTRAIN_SPREAD ? 0 : 4; at < (MIXTRAIN_SPANS ? 9 : 4); at++) *out++ = single[at];
#if MIXTRAIN_SIDES
    for (at = MIXTRAIN_EXPERTS; at < MIXTRAIN_EXPERTS + MIXTRAIN_SIDES; at++)
        *out++ = mixtrain_level(logits[mixtrain_columns[at]], mixtrain_fields + at, mixtrain_scales[at]) * 0.03125f;
    for (at = 0; at < MIXTRAIN_SIGNED_SIDES; at++, out++) *out = s->sign * out[-MIXTRAIN_SIDES];
#endif
#if MIXTRAIN_PLACE_INPUTS
    for (at = 0; at < 8; at++) *out++ = (float)(MIXTRAIN_PLACE_IN(logits) == (unsigned)at);
#endif
    for (; context < out; context += MIXTRAIN_LANES) MIXTRAIN_AT(context) = mixtrain_rounds(MIXTRAIN_AT(context) * 32.0f) * 0.03125f;
}

/* Updates the state with the bit of the row that was observed. */
static void mixtrain_record(mixtrain_core *s, float miss, int bit) {
    mixtrain_history *h = &s->history;
    const float error = s->p_miss - miss, cost = s->hit_cost + miss * s->margin, sources[3] = {cost, -error * s->margin, miss};
    const float gain = cost - mixtrain_ln(1.0f + mixtrain_exp((2.0f * miss - 1.0f) * (s->margin + s->leads[MIXTRAIN_SPECIALIST])));
    int at;
    mixtrain_record_tables(s, s->sign * error, bit);
    mixtrain_push(s, bit);
    for (at = 0; at < MIXTRAIN_MEANS; at++)
        h->means[at] = mixtrain_flush_subnormal(h->means[at] + mixtrain_rates[at] * (sources[mixtrain_sources[at]] - h->means[at]));
    h->byte_gain += gain;
    h->word_gain += gain;
    h->byte_cost += cost;
    h->word_cost += cost;
    h->sequence_row = (h->sequence_row + 1) % MIXTRAIN_SEQUENCE_ROWS;
}

MIXTRAIN_HELPER void mixtrain_finish_byte(mixtrain_core *s) {
    mixtrain_history *h = &s->history;
    h->last_byte_cost = h->byte_cost;
    h->byte_gain = h->byte_cost = 0.0f;
    if (!h->text.atoms[3]) h->word_gain = h->word_cost = 0.0f;
    h->bytes++;
    mixtrain_remember(s, h->text.atoms[0]);
}

