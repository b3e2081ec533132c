/* Mixers that learn along the stream, by normalised SGD. Their inputs are whole numbers. */
#if MIXTRAIN_BACKUP_INPUTS || MIXTRAIN_HAS_ONLINE
#if MIXTRAIN_HAS_ONLINE
#define MIXTRAIN_SHARED MIXTRAIN_ONCE
#else
#define MIXTRAIN_SHARED MIXTRAIN_TINY
#endif

/* Adds `factor` times `values` to `sums`. */
MIXTRAIN_SHARED void mixtrain_add_scaled(float *sums, float factor, const float *values, int count) {
    int at;
    MIXTRAIN_EACH(at, count) MIXTRAIN_AT(sums + at) += factor * MIXTRAIN_OF(values + at);
}

/* The multiple of the inputs that a step adds to the weights. A row whose error is under 2^-14 gets no step. */
#define MIXTRAIN_TEACHES(error) (mixtrain_abs(error) >= 6.103515625e-5f)
MIXTRAIN_TINY float mixtrain_online_step(float rate, float error, const float *inputs, int count) {
    return rate * error / (mixtrain_dot(inputs, inputs, count) + 128.0f * (float)count);
}
#endif

#if MIXTRAIN_BACKUP_INPUTS
/* The backup's probability: the reference plus a learnt sum of all experts' quantised logits. */
static unsigned mixtrain_backup_predict(mixtrain_core *s) {
    return mixtrain_probability(s->sign * s->margin + mixtrain_dot(s->online.backup, MIXTRAIN_ALL_EXPERTS(s), MIXTRAIN_BACKUP_INPUTS));
}

static void mixtrain_backup_learn(mixtrain_core *s, int bit) {
    const float error = mixtrain_share_of(s->backup_p, !bit) / (float)(MIXTRAIN_LARGEST + 1u);
    if (!MIXTRAIN_TEACHES(error)) return;
    mixtrain_add_scaled(s->online.backup, mixtrain_online_step(MIXTRAIN_BACKUP_RATE, bit ? error : -error, MIXTRAIN_ALL_EXPERTS(s), MIXTRAIN_BACKUP_INPUTS),
                        MIXTRAIN_ALL_EXPERTS(s), MIXTRAIN_BACKUP_INPUTS);
}
#endif

#if MIXTRAIN_HAS_ONLINE
/* Appends a bit to the text that the selectors read. Its words are made of A to Z, a to z, and bytes over 127. */
MIXTRAIN_ONCE void mixtrain_online_push(mixtrain_core *s, int bit) {
    mixtrain_text *text = &s->online.text;
    const unsigned byte = (2 * text->partial + (unsigned)bit) & 255u;
    mixtrain_push_text(text, bit, byte > 127u || (byte | 32u) - 97u < 26u);
}

/* `rates` has the last rate, how much higher the first is, and the rows after which half of that is gone. */
MIXTRAIN_TINY float mixtrain_online_rate(const float *rates, int rows) { return rates[0] + rates[1] / (1.0f + (float)rows / rates[2]); }
MIXTRAIN_TINY float mixtrain_online_error(float logit, int bit) { return (float)bit - 1.0f / (1.0f + mixtrain_exp(-logit)); }

/* Adds the products of the inputs at the start of `floats` with three picked vectors, each as `mixtrain_dot` gives it, to
 * the running totals. Vectors are seldom in the cache, and so the three are fetched side by side. */
MIXTRAIN_TINY void mixtrain_add_three_dots(float *totals, const float *floats, const unsigned *picked, int count) {
    const float *a = floats + picked[0], *b = floats + picked[1], *c = floats + picked[2];
    float lanes[3][8];
    int lane, at;
    MIXTRAIN_EACH(lane, 8) {
        mixtrain_floats a_low = {0}, a_high = {0}, b_low = {0}, b_high = {0}, c_low = {0}, c_high = {0};
        for (at = lane; at < count; at += 16) {
            const mixtrain_floats low = MIXTRAIN_OF(floats + at), high = MIXTRAIN_OF(floats + at + 8);
            a_low += MIXTRAIN_OF(a + at) * low, a_high += MIXTRAIN_OF(a + at + 8) * high;
            b_low += MIXTRAIN_OF(b + at) * low, b_high += MIXTRAIN_OF(b + at + 8) * high;
            c_low += MIXTRAIN_OF(c + at) * low, c_high += MIXTRAIN_OF(c + at + 8) * high;
        }
        MIXTRAIN_AT(lanes[0] + lane) = a_low + a_high;
        MIXTRAIN_AT(lanes[1] + lane) = b_low + b_high;
        MIXTRAIN_AT(lanes[2] + lane) = c_low + c_high;
    }
    for (at = 0; at < 3; at++) totals[at + 1] = totals[at] + mixtrain_sum(lanes[at]);
}

/* Adds each selected mixer's dot product with `count` values to `given`. `floats` has room for the inputs, a slope for each,
 * and then the weights. `digits` has a radix and a source for each part of a selector, and after each selector a 0 and its
 * number of vectors. A source is one of the text's nine atoms, 9 the partial byte, 10 the place, 11 the confidence, or 12 plus
 * a column. */
static float mixtrain_selected_predict(mixtrain_core *s, mixtrain_selected *group, const float *values, float *floats, int count, const unsigned *digits, float given, const float *logits) {
    const int padded = MIXTRAIN_PAD(count);
    const float bounded = group->given = mixtrain_flush_subnormal(mixtrain_within(given, -8.0f, 8.0f));
    const unsigned confidence = (unsigned)(int)mixtrain_abs(bounded);
    unsigned start = 2u * (unsigned)padded;
    int at, mixers;
    (void)logits;
    /* Each input keeps only what the given logit does not explain. */
    MIXTRAIN_EACH(at, count) MIXTRAIN_AT(floats + at) = (mixtrain_clamps(MIXTRAIN_OF(values + at) - MIXTRAIN_AT(floats + padded + at) * bounded, 0x42fe0000) + 12582912.0f) - 12582912.0f;
    group->totals[0] = given;
    for (mixers = 0; digits[0] | digits[1]; mixers++, digits += 2) {
        unsigned index = 0;
        for (; digits[0]; digits += 2) {
            const unsigned source = digits[1];
            unsigned digit = source < 9 ? s->online.text.atoms[source] : source == 9 ? s->online.text.partial : source == 10 ? s->online.text.place : confidence - confidence / 8;
#if MIXTRAIN_INTEGERS
            if (source == 10 && MIXTRAIN_PLACE < MIXTRAIN_COLUMNS) digit = MIXTRAIN_PLACE_IN(logits);
            if (source > 11) digit = mixtrain_integer(logits[source - 12]);
#endif
            index = index * digits[0] + digit;
        }
        group->picked[mixers] = start + index % digits[1] * (unsigned)padded;
        start += digits[1] * (unsigned)padded;
    }
    for (at = 0; at < mixers; at += 3) mixtrain_add_three_dots(group->totals + at, floats, group->picked + at, count);
    return group->totals[mixers];
}

/* Takes a step on the row that was predicted, for each of the `mixers` and for the slopes. */
static void mixtrain_selected_learn(mixtrain_selected *group, float *floats, int count, int mixers, const float *rates, int bit) {
    const float error = mixtrain_online_error(group->totals[mixers], bit);
    float step;
    if (!MIXTRAIN_TEACHES(error)) return;
    step = mixtrain_online_step(mixtrain_online_rate(rates, group->rows), error, floats, count);
    while (mixers--) mixtrain_add_scaled(floats + group->picked[mixers], step, floats, count);
    mixtrain_add_scaled(floats + MIXTRAIN_PAD(count), 0.01f * error * error * group->given, floats, count);
}
#endif

#if MIXTRAIN_BEFORE
/* Writes the quantised logits of the mixers before the network, which are the last gated columns. A plain mixer gives the
 * first, and the selected ones correct it unless it is sure. */
static void mixtrain_before_predict(mixtrain_core *s, const float *logits) {
    mixtrain_online *o = &s->online;
    int at, is_sure;
    o->before.totals[0] = mixtrain_dot(o->plain, s->pooled, MIXTRAIN_POOLED);
    is_sure = mixtrain_abs(o->before.totals[0]) >= 9.0f;
    if (!is_sure) mixtrain_selected_predict(s, &o->before, s->pooled, o->before_floats, MIXTRAIN_POOLED, mixtrain_before_digits, o->before.totals[0], logits);
    for (at = 0; at < MIXTRAIN_BEFORE; at++)
        s->quantised[MIXTRAIN_EXPERTS - MIXTRAIN_BEFORE + at] = mixtrain_first(mixtrain_rounds(mixtrain_all(o->before.totals[is_sure ? 0 : at] / mixtrain_scales[MIXTRAIN_EXPERTS - 1])));
}

static void mixtrain_before_learn(mixtrain_core *s, int bit) {
    mixtrain_online *o = &s->online;
    const float error = mixtrain_online_error(o->before.totals[0], bit);
    o->before.rows += o->before.rows != 0x7fffffff;
    if (MIXTRAIN_TEACHES(error))
        mixtrain_add_scaled(o->plain, mixtrain_online_step(mixtrain_online_rate(mixtrain_plain_rates, o->before.rows), error, s->pooled, MIXTRAIN_POOLED),
                            s->pooled, MIXTRAIN_POOLED);
    if (mixtrain_abs(o->before.totals[0]) < 9.0f) mixtrain_selected_learn(&o->before, o->before_floats, MIXTRAIN_POOLED, MIXTRAIN_BEFORE - 1, mixtrain_before_rates, bit);
}
#endif

#if MIXTRAIN_AFTER
/* Corrects the network's margin, from its last hidden layer, from what its gates multiply, and perhaps from the pooled experts. */
static float mixtrain_after_correct(mixtrain_core *s, const float *row, const float *logits) {
    float *out = s->online.after_floats;
    int at;
    MIXTRAIN_EACH(at, MIXTRAIN_PAD(MIXTRAIN_LAST_WIDTH)) MIXTRAIN_AT(out + at) = 20.0f * MIXTRAIN_OF(row + mixtrain_layers[MIXTRAIN_LAYERS].inputs_at + at);
    out += MIXTRAIN_PAD(MIXTRAIN_LAST_WIDTH);
    MIXTRAIN_EACH(at, MIXTRAIN_GATED) MIXTRAIN_AT(out + at) = 10.0f * MIXTRAIN_AT(s->leads + at);
#if MIXTRAIN_AFTER_EXPERTS
    MIXTRAIN_EACH(at, MIXTRAIN_AFTER_EXPERTS) MIXTRAIN_AT(out + MIXTRAIN_PAD(MIXTRAIN_GATED) + at) = s->sign * MIXTRAIN_AT(s->pooled + at);
#endif
    return mixtrain_selected_predict(s, &s->online.after, s->online.after_floats, s->online.after_floats, MIXTRAIN_AFTER_INPUTS, mixtrain_after_digits, s->own_margin, logits);
}

static void mixtrain_after_learn(mixtrain_core *s, int is_hit) {
    s->online.after.rows += s->online.after.rows != 0x7fffffff;
    mixtrain_selected_learn(&s->online.after, s->online.after_floats, MIXTRAIN_AFTER_INPUTS, MIXTRAIN_AFTER, mixtrain_after_rates, is_hit);
}
#endif

