/* A trained mixer for a context-mixing compressor, written by `mixtrain export --c-header`.
 * C99 or C++. It needs no library, and gives the probabilities of mixtrain-runtime exactly.
 *
 *     static mixtrain_state mixer;                  (too large for the stack)
 *     mixtrain_init(&mixer);
 *     mixtrain_prime(&mixer, earlier_text, length); (optional)
 *
 * Then for every bit, without exception, in the encoder and the decoder alike:
 *
 *     unsigned p = mixtrain_predict(&mixer, logits, final_p);
 *     ...code the bit, which is 1 with probability p / 65536...
 *     mixtrain_update(&mixer, bit);
 *
 * `logits` holds a natural-log logit for each slot of MIXTRAIN_SLOTS. With MIXTRAIN_RESIDUAL 0,
 * neither `final_p` nor the logit of slot 25, the compressor's own final mixer, is read.
 */
#ifndef MIXTRAIN_MIXER_H
#define MIXTRAIN_MIXER_H

/* One differently rounded operation would stop a decoder, so this code must be compiled as written,
 * whatever the flags of the program around it. */
#if defined(__FLT_EVAL_METHOD__) && __FLT_EVAL_METHOD__ != 0 && __FLT_EVAL_METHOD__ != 16
#error "mixtrain: floats must be rounded to 32 bits; compile this one file with -msse2 -mfpmath=sse"
#elif defined(MIXTRAIN_STRICT_FLAGS)
#elif defined(__clang__) && (__clang_major__ >= 16 || (__clang_major__ >= 12 && defined(__x86_64__)))
/* Under -ffp-contract=fast clang fuses in spite of `contract(off)`, but never strict operations. */
#pragma float_control(push)
#pragma float_control(precise, on)
#pragma float_control(except, on)
#pragma clang fp contract(off)
#define MIXTRAIN_POP_CLANG
#elif defined(__GNUC__) && !defined(__clang__) && !defined(__INTEL_COMPILER) && __GNUC__ >= 8
#pragma GCC push_options
#pragma GCC optimize("no-fast-math", "no-unsafe-math-optimizations", "fp-contract=off")
#define MIXTRAIN_POP_GCC
#else
#error "mixtrain: compile this one file with -fno-fast-math -ffp-contract=off (or /fp:strict) and -DMIXTRAIN_STRICT_FLAGS"
#endif

/* Vectors run across a layer's outputs, so their width does not change a result. The entry points
 * are never inlined, which keeps the caller's floating-point settings and these apart. */
#ifdef __GNUC__
#ifdef __AVX2__
#define MIXTRAIN_LANES 8
#else
#define MIXTRAIN_LANES 4
#endif
#define MIXTRAIN_VECTOR __attribute__((vector_size(4 * MIXTRAIN_LANES), aligned(4), may_alias))
#define MIXTRAIN_ALIGNED __attribute__((aligned(64)))
#define MIXTRAIN_API static __attribute__((noinline, unused))
#else
#define MIXTRAIN_LANES 1
#define MIXTRAIN_VECTOR
#define MIXTRAIN_ALIGNED
#define MIXTRAIN_API static
#endif

/* clang repeats these functions at every call even under -Os, which costs 1.6 KB. */
#if defined(__GNUC__) && defined(__OPTIMIZE_SIZE__)
#define MIXTRAIN_ONCE static __attribute__((noinline))
#else
#define MIXTRAIN_ONCE static
#endif

/* MODEL */

#define MIXTRAIN_PAD(count) (((count) + 15) / 16 * 16)
#define MIXTRAIN_HIDDEN MIXTRAIN_PAD(MIXTRAIN_WIDTH)
#define MIXTRAIN_SUMS (MIXTRAIN_PARTS * MIXTRAIN_HIDDEN)
#define MIXTRAIN_GATES MIXTRAIN_PAD(MIXTRAIN_EXPERTS + 1)
#define MIXTRAIN_SECOND_AT ((MIXTRAIN_INPUTS + 1) * MIXTRAIN_HIDDEN)
#define MIXTRAIN_OUTPUT_AT (MIXTRAIN_SECOND_AT + (MIXTRAIN_WIDTH + 1) * MIXTRAIN_SUMS)

typedef float mixtrain_floats MIXTRAIN_VECTOR;
typedef int mixtrain_ints MIXTRAIN_VECTOR;
typedef unsigned mixtrain_words MIXTRAIN_VECTOR;
typedef union { float f; unsigned u; } mixtrain_word;
typedef union { mixtrain_floats f; mixtrain_ints i; mixtrain_words u; float lane[MIXTRAIN_LANES]; } mixtrain_vector;

typedef struct {
    float errors[3], variances[3], logit, counts[2];
    unsigned visited, came[2], hash, unused[3];
} mixtrain_slot;

/* What a reset clears. Arrays have a spare element, so that none is empty. */
typedef struct {
    mixtrain_slot slots[MIXTRAIN_TABLE_SLOTS];
    float means[MIXTRAIN_MEANS + 1];
    float byte_gain, word_gain, byte_cost, word_cost, last_byte_cost;
    unsigned atoms[5], hashes[MIXTRAIN_TABLES + 1], homes[MIXTRAIN_TABLES + 1], node, partial, place, now, bytes;
} mixtrain_history;

typedef struct {
    float weights[MIXTRAIN_OUTPUT_AT + (MIXTRAIN_WIDTH + 1) * MIXTRAIN_GATES] MIXTRAIN_ALIGNED;
    float cell[MIXTRAIN_HIDDEN + 16], leads[MIXTRAIN_GATES];
    mixtrain_history history;
    float sign, margin, doubt, hit_cost;
    unsigned ring_at, ring_bytes;
    unsigned char ring[MIXTRAIN_PRIME_BYTES + 1];
} mixtrain_state;

static unsigned mixtrain_bits(float x) { mixtrain_word w; w.f = x; return w.u; }
static float mixtrain_float(unsigned bits) { mixtrain_word w; w.u = bits; return w.f; }
static float mixtrain_abs(float x) { return mixtrain_float(mixtrain_bits(x) & 0x7fffffffu); }
static float mixtrain_signed(float size, float x) { return mixtrain_float(mixtrain_bits(size) | (mixtrain_bits(x) & 0x80000000u)); }
static float mixtrain_rough_ln(float x) { return (float)(int)(mixtrain_bits(x) - 0x3f800000u) * (0.69314718f / 8388608.0f); }
MIXTRAIN_ONCE float mixtrain_squash(float x) { return mixtrain_signed(mixtrain_rough_ln(1.0f + mixtrain_abs(x)), x); }
static float mixtrain_settle(float x) { return (x + 1e-9f) - 1e-9f; }

static void mixtrain_zero(void *memory, unsigned long long size) {
    unsigned char *bytes = (unsigned char *)memory;
    while (size--) *bytes++ = 0;
}

static int mixtrain_round(float x) {
    if (mixtrain_bits(mixtrain_abs(x)) > 0x42fe0000u) x = mixtrain_signed(127.0f, x);
    return (int)mixtrain_bits(x + 12582912.0f) - 0x4b400000;
}

MIXTRAIN_ONCE mixtrain_floats mixtrain_exps(mixtrain_floats x) {
    mixtrain_vector v, shifted;
    mixtrain_ints excess;
    mixtrain_floats power, f, tail;
    v.f = x;
    excess = (v.i & 0x7fffffff) - 0x41a00000; /* held within 20 */
    v.i -= excess & ~(excess >> 31);
    power = v.f * 1.44269504f;
    shifted.f = power + 12582912.0f;
    f = power - (shifted.f - 12582912.0f);
    tail = 0.05550893f + f * (0.009671698f + f * 0.0013218672f);
    v.f = 1.0f + f * (0.6931469f + f * (0.24022238f + f * tail));
    v.u += shifted.u << 23;
    return v.f;
}

static mixtrain_floats mixtrain_sigmoids(mixtrain_floats x) { return 1.0f / (1.0f + mixtrain_exps(-x)); }

static float mixtrain_exp(float x) {
    const mixtrain_floats zero = {0};
    mixtrain_vector v;
    v.f = mixtrain_exps(x - zero);
    return v.lane[0];
}

MIXTRAIN_ONCE float mixtrain_ln(float x) {
    unsigned moved = mixtrain_bits(x) + (0x3f800000u - 0x3f3504f3u);
    float mantissa = mixtrain_float((moved & 0x007fffffu) + 0x3f3504f3u);
    float r = (mantissa - 1.0f) / (mantissa + 1.0f), r2 = r * r;
    return (float)((int)(moved >> 23) - 127) * 0.69314718f + r * (2.0f + r2 * (0.6666667f + r2 * (0.4f + r2 * 0.2925f)));
}

/* A logit as training saw it: rounded to f16, then to a count of `scale`. */
static int mixtrain_count(const float *logit, float scale) {
    unsigned bits = mixtrain_bits(*logit) & 0x7fffffffu;
    float size = 0.0f;
    if (bits < 0x38800000u) size = (mixtrain_float(bits) + 0.5f) - 0.5f;
    else if (bits < 0x477ff000u) size = mixtrain_float((bits + 0xfffu + (bits >> 13 & 1)) & ~0x1fffu);
    else if (bits <= 0x7f800000u) size = 12.203f;
    return mixtrain_round(mixtrain_signed(size, *logit) / scale);
}

/* The sum of a product for each expert: in 16 lanes, then the upper half onto the lower. */
static float mixtrain_dot(const float *a, const float *b, int b_step) {
    float lanes[16];
    int at, half;
    mixtrain_zero(lanes, sizeof lanes);
    for (at = 0; at < MIXTRAIN_EXPERTS; at++) lanes[at & 15] += a[at] * b[at * b_step];
    for (half = 8; half; half /= 2)
        for (at = 0; at < half; at++) lanes[at] += lanes[at + half];
    return lanes[0];
}

static float mixtrain_mean_of(const float *values) {
    const float one = 1.0f;
    return mixtrain_dot(values, &one, 0) / (float)MIXTRAIN_EXPERTS;
}

static unsigned mixtrain_mix(unsigned hash, unsigned value) {
    unsigned mixed = ((hash ^ value) + 0x3c6ef372u) * 0x9e3779b1u;
    return mixed ^ mixed >> 15;
}

static float mixtrain_age(const mixtrain_history *h, unsigned then) { return (float)(int)((h->now - then) & 0x7fffffffu); }

static float mixtrain_freshness(const mixtrain_history *h, unsigned then) {
    return then ? 3.3f - 0.2f * mixtrain_rough_ln(1.0f + mixtrain_age(h, then)) : 0.0f;
}

static mixtrain_slot *mixtrain_slot_of(mixtrain_history *h, int table) {
    return &h->slots[(h->homes[table] ^ h->node) % MIXTRAIN_TABLE_SLOTS];
}

static mixtrain_slot *mixtrain_claim(mixtrain_history *h, int table) {
    mixtrain_slot *slot = mixtrain_slot_of(h, table);
    if (slot->hash != h->hashes[table]) {
        mixtrain_zero(slot, sizeof *slot);
        slot->hash = h->hashes[table];
    }
    return slot;
}

static void mixtrain_tally(const mixtrain_history *h, mixtrain_slot *slot, int bit) {
    slot->counts[0] = mixtrain_settle(0.9f * slot->counts[0] + (float)!bit);
    slot->counts[1] = mixtrain_settle(0.9f * slot->counts[1] + (float)bit);
    slot->came[bit] = h->now;
}

/* Moves on to the next row, and finds its contexts. */
static void mixtrain_select(mixtrain_history *h) {
    int table, atom;
    const unsigned lead = 1u << h->place % 4;
    h->node = lead | (h->partial & (lead - 1));
    h->now++;
    for (table = 0; table < MIXTRAIN_TABLES; table++) {
        unsigned hash = mixtrain_mix(0, (unsigned)table);
        for (atom = 0; atom < 5; atom++)
            if (mixtrain_tables[table] >> atom & 1) hash = mixtrain_mix(hash, h->atoms[atom]);
        h->hashes[table] = mixtrain_mix(hash, h->partial);
        if (lead == 1) h->homes[table] = h->hashes[table] >> (32 - MIXTRAIN_TABLE_BITS);
#ifdef __GNUC__
        __builtin_prefetch(mixtrain_slot_of(h, table));
#endif
    }
}

static void mixtrain_push(mixtrain_history *h, int bit) {
    h->partial = 2 * h->partial + (unsigned)bit;
    if (++h->place == 8) {
        unsigned byte = h->partial - 256, *atoms = h->atoms;
        atoms[2] = atoms[1];
        atoms[1] = atoms[0];
        atoms[0] = byte;
        if ((byte >= 97 && byte <= 122) || byte >= 128) {
            atoms[3] = mixtrain_mix(atoms[3], byte);
        } else if (atoms[3]) {
            atoms[4] = atoms[3];
            atoms[3] = 0;
        }
        h->partial = 1;
        h->place = 0;
    }
    mixtrain_select(h);
}

static void mixtrain_remember(mixtrain_state *s, unsigned byte) {
    s->ring[s->ring_at] = (unsigned char)byte;
    s->ring_at = (s->ring_at + 1) % sizeof s->ring;
    s->ring_bytes += s->ring_bytes != MIXTRAIN_PRIME_BYTES;
}

/* Forgets everything, then reads the last bytes as a training block reads its context. */
static void mixtrain_reset(mixtrain_state *s) {
    mixtrain_history *h = &s->history;
    unsigned back;
    int place, table;
    mixtrain_zero(h, sizeof *h);
    h->partial = 1;
    mixtrain_select(h);
    for (back = s->ring_bytes; back; back--) {
        for (place = 7; place >= 0; place--) {
            int bit = s->ring[(s->ring_at + sizeof s->ring - back) % sizeof s->ring] >> place & 1;
            for (table = 0; table < MIXTRAIN_TABLES; table++) mixtrain_tally(h, mixtrain_claim(h, table), bit);
            mixtrain_push(h, bit);
        }
    }
}

/* Starts afresh after `length` bytes of text. */
MIXTRAIN_API void mixtrain_prime(mixtrain_state *s, const unsigned char *text, unsigned long length) {
    s->ring_at = s->ring_bytes = 0;
    while (length--) mixtrain_remember(s, *text++);
    mixtrain_reset(s);
}

static float mixtrain_stored(unsigned bits) {
#if MIXTRAIN_PRECISION == 32
    return mixtrain_float(bits);
#else
    unsigned size = bits & 0x7fffu;
    float value = size < 0x400u ? (float)(int)size / 16777216.0f : mixtrain_float((size << 13) + 0x38000000u);
    return mixtrain_signed(value, mixtrain_float(bits << 16));
#endif
}

/* Starts a stream. */
MIXTRAIN_API void mixtrain_init(mixtrain_state *s) {
    /* Each layer's inputs, parts, and units in a part. */
    static const int layers[3][3] = {{MIXTRAIN_INPUTS, 1, MIXTRAIN_WIDTH}, {MIXTRAIN_WIDTH, MIXTRAIN_PARTS, MIXTRAIN_WIDTH},
                                     {MIXTRAIN_WIDTH, 1, MIXTRAIN_EXPERTS + 1}};
    float *to = s->weights;
    int layer, row, part, unit, weight = 0, extra = 0;
    mixtrain_zero(s, sizeof *s);
    for (layer = 0; layer < 3; layer++) {
        const int inputs = layers[layer][0], parts = layers[layer][1], units = layers[layer][2];
        for (row = 0; row <= inputs; row++) {
            for (part = 0; part < parts; part++, to += MIXTRAIN_PAD(units)) {
                for (unit = 0; unit < units; unit++) {
                    const int output = extra + part * units + unit;
                    if (row == inputs) to[unit] = mixtrain_stored(mixtrain_extras[output]);
#if MIXTRAIN_PRECISION == 8
                    else to[unit] = (float)mixtrain_weights[weight++] * mixtrain_stored(mixtrain_extras[output + parts * units]);
#else
                    else to[unit] = mixtrain_stored(mixtrain_weights[weight++]);
#endif
                }
            }
        }
        extra += parts * units * (MIXTRAIN_PRECISION == 8 && inputs ? 2 : 1);
    }
    mixtrain_reset(s);
}

/* Each sum starts from its bias, the row after the inputs', and adds its products in order. */
static void mixtrain_layer(const float *weights, const float *in, int inputs, int outputs, float *out) {
    const int stride = outputs / MIXTRAIN_LANES;
    const mixtrain_floats *rows = (const mixtrain_floats *)weights;
    mixtrain_floats *sums = (mixtrain_floats *)out;
    int input, at;
    for (at = 0; at < stride; at++) sums[at] = rows[inputs * stride + at];
    for (input = 0; input + 4 <= inputs; input += 4, rows += 4 * stride) {
        const float a = in[input], b = in[input + 1], c = in[input + 2], d = in[input + 3];
        for (at = 0; at < stride; at++)
            sums[at] = sums[at] + a * rows[at] + b * rows[stride + at] + c * rows[2 * stride + at] + d * rows[3 * stride + at];
    }
    for (; input < inputs; input++, rows += stride)
        for (at = 0; at < stride; at++) sums[at] += in[input] * rows[at];
}

static float mixtrain_correction(mixtrain_state *s, const float *inputs) {
    enum { VECTORS = MIXTRAIN_HIDDEN / MIXTRAIN_LANES };
    float units[MIXTRAIN_HIDDEN + 16] MIXTRAIN_ALIGNED, totals[MIXTRAIN_SUMS + MIXTRAIN_GATES] MIXTRAIN_ALIGNED;
    mixtrain_floats *hidden = (mixtrain_floats *)units, *sums = (mixtrain_floats *)totals, *cell = (mixtrain_floats *)s->cell;
    int at;
    if (s->history.place == 0 && s->history.bytes % 8 == 0) mixtrain_zero(s->cell, sizeof s->cell);
    mixtrain_layer(s->weights, inputs, MIXTRAIN_INPUTS, MIXTRAIN_HIDDEN, units);
    for (at = 0; at < VECTORS; at++) hidden[at] *= mixtrain_sigmoids(hidden[at]);
    mixtrain_layer(s->weights + MIXTRAIN_SECOND_AT, units, MIXTRAIN_WIDTH, MIXTRAIN_SUMS, totals);
    for (at = 0; at < VECTORS; at++) {
        const mixtrain_floats shown = sums[(MIXTRAIN_PARTS - 1) * VECTORS + at];
        hidden[at] = shown * mixtrain_sigmoids(shown);
        if (MIXTRAIN_PARTS == 3) {
            cell[at] = sums[VECTORS + at] + mixtrain_sigmoids(sums[at]) * (cell[at] - sums[VECTORS + at]);
            hidden[at] *= cell[at];
        }
    }
    mixtrain_layer(s->weights + MIXTRAIN_OUTPUT_AT, units, MIXTRAIN_WIDTH, MIXTRAIN_GATES, totals);
    return 0.25f * mixtrain_dot(totals, s->leads, 1) + totals[MIXTRAIN_EXPERTS];
}

static void mixtrain_read_reference(mixtrain_state *s, const float *logits, unsigned final_p) {
    float logit, odds;
    int at, votes = 0;
    for (at = 0; at < MIXTRAIN_EXPERTS; at++) {
        const int count = mixtrain_count(logits + mixtrain_columns[at], mixtrain_scales[at]);
        s->leads[at] = (float)count * mixtrain_scales[at];
        votes += count;
    }
    if (MIXTRAIN_RESIDUAL) {
        const float p = (float)(int)(final_p ? final_p : 1);
        logit = mixtrain_ln(p / (65536.0f - p));
        votes = (int)final_p - 32768;
    } else {
        logit = mixtrain_mean_of(s->leads);
    }
    s->sign = votes >= 0 ? 1.0f : -1.0f;
    s->margin = s->sign * logit;
    odds = mixtrain_exp(-s->margin);
    s->doubt = odds / (1.0f + odds);
    s->hit_cost = mixtrain_ln(1.0f + odds);
    for (at = 0; at < MIXTRAIN_EXPERTS; at++) s->leads[at] = s->sign * s->leads[at] - s->margin;
}

static float *mixtrain_read_tables(mixtrain_state *s, float *out) {
    mixtrain_history *h = &s->history;
    const float sign = s->sign, likely_weight = 0.5f / (1.0f - s->doubt + 1e-6f), unlikely_weight = 0.5f / (s->doubt + 1e-6f);
    const int likely = sign > 0.0f;
    enum { E = MIXTRAIN_WITH_ERRORS, R = MIXTRAIN_WITH_RECENCY, C = MIXTRAIN_WITH_COUNTS };
    int table;
    for (table = 0; table < MIXTRAIN_TABLES; table++) mixtrain_claim(h, table);
    for (table = 0; table < MIXTRAIN_TABLES; table++) {
        const mixtrain_slot *slot = mixtrain_slot_of(h, table);
        float *errors = out + table, *recency = errors + 3 * E, *counts = recency + 3 * R;
        if (table < E) {
            errors[0] = 3.0f * sign * slot->errors[0] / (slot->variances[0] + 1.5f);
            errors[E] = 3.0f * sign * slot->errors[1] / (slot->variances[1] + 1.5f);
            errors[2 * E] = mixtrain_squash(slot->variances[0]);
        }
        if (table < R) {
            recency[0] = 2.0f * sign * slot->errors[2] / (slot->variances[2] + 1.0f);
            recency[R] = mixtrain_freshness(h, slot->visited);
            recency[2 * R] = slot->visited ? mixtrain_squash(sign * slot->logit - s->margin) : 0.0f;
        }
        if (table < C) {
            const float pro = slot->counts[likely], con = slot->counts[!likely];
            counts[0] = 0.7f * (mixtrain_rough_ln(pro + 0.4f) - mixtrain_rough_ln(con + 0.4f));
            counts[C] = mixtrain_squash(2.0f * (mixtrain_rough_ln(1.0f + pro * likely_weight) - mixtrain_rough_ln(1.0f + con * unlikely_weight)));
            counts[2 * C] = mixtrain_freshness(h, slot->came[likely]);
            counts[3 * C] = mixtrain_freshness(h, slot->came[!likely]);
        }
    }
    return out + 3 * E + 3 * R + 4 * C;
}

static float *mixtrain_read_spread(const mixtrain_state *s, float *out) {
    float doubts[MIXTRAIN_GATES], highest = 0.0f, lowest = 0.0f;
    int at;
    for (at = 0; at < MIXTRAIN_EXPERTS; at += MIXTRAIN_LANES)
        *(mixtrain_floats *)(doubts + at) = mixtrain_sigmoids(-(s->margin + *(const mixtrain_floats *)(s->leads + at)));
    for (at = 0; at < MIXTRAIN_EXPERTS; at++) {
        const float lead = s->leads[at];
        if (at < MIXTRAIN_SPECIALIST && lead > highest) highest = lead;
        if (at < MIXTRAIN_SPECIALIST && lead < lowest) lowest = lead;
    }
    *out++ = 0.6f * mixtrain_squash(32.0f * mixtrain_dot(s->leads, s->leads, 1) / (float)MIXTRAIN_EXPERTS);
    *out++ = mixtrain_squash(highest);
    *out++ = mixtrain_squash(lowest);
    *out++ = mixtrain_squash(4.0f * ((s->doubt - mixtrain_mean_of(doubts)) / (s->doubt * (1.0f - s->doubt) + 1e-5f)));
    return out;
}

/* The probability, out of 65536 and never 0, that the next bit is a 1. */
MIXTRAIN_API unsigned mixtrain_predict(mixtrain_state *s, const float *logits, unsigned final_p) {
    mixtrain_history *h = &s->history;
    float inputs[MIXTRAIN_INPUTS], *out = inputs, *column, logit, counts;
    int at, whole;
    if (h->bytes == MIXTRAIN_RESET_BYTES) mixtrain_reset(s);
    mixtrain_read_reference(s, logits, final_p);
    for (at = 0; at < MIXTRAIN_EXPERTS; at++) *out++ = mixtrain_squash(2.0f * s->leads[at]);
    for (at = 0; at < MIXTRAIN_MEANS; at++) *out++ = mixtrain_squash(mixtrain_means[at].gain * h->means[at]);
    *out++ = 0.25f * s->margin;
    *out++ = mixtrain_squash(s->margin);
    *out++ = 2.0f * (s->hit_cost + s->margin * s->doubt);
    *out++ = s->sign;
#if MIXTRAIN_BYTE_INPUTS
    for (at = 0; at < 8; at++) {
        const int back = (int)h->place - 1 - at;
        out[at] = (float)(back == -1);
        if (at < 7) out[8 + at] = back < 0 ? 0.0f : (float)(int)(h->partial >> back & 1) - 0.5f;
        out[15 + at] = (float)(int)(h->atoms[0] >> (7 - at) & 1) - 0.5f;
    }
    out += 23;
#endif
    column = out;
    out = mixtrain_read_tables(s, out);
    if (MIXTRAIN_SPREAD) out = mixtrain_read_spread(s, out);
#if MIXTRAIN_SPANS
    *out++ = mixtrain_squash(3.0f * h->byte_gain);
    *out++ = mixtrain_squash(3.0f * h->word_gain);
    *out++ = mixtrain_squash(h->byte_cost);
    *out++ = mixtrain_squash(h->word_cost);
    *out++ = mixtrain_squash(h->last_byte_cost);
#endif
    for (; column < out; column++) *column = (float)mixtrain_round(*column * 32.0f) * 0.03125f;

    logit = s->sign * (s->margin + mixtrain_correction(s, inputs));
    counts = 65534.0f * (1.0f / (1.0f + mixtrain_exp(mixtrain_abs(logit))));
    whole = (int)counts;
    if (logit >= 17.0f) return 65535;
    return (unsigned)(logit > 0.0f ? 65535 - whole - ((float)whole < counts) : 1 + whole);
}

/* Takes in the bit that was coded. */
MIXTRAIN_API void mixtrain_update(mixtrain_state *s, int bit) {
    mixtrain_history *h = &s->history;
    const float miss = (float)((bit != 0) != (s->sign > 0.0f)), error = s->doubt - miss;
    const float cost = s->hit_cost + miss * s->margin, variance = s->doubt * (1.0f - s->doubt);
    const float sources[3] = {cost, -error * s->margin, miss};
    const float gain = cost - mixtrain_ln(1.0f + mixtrain_exp((2.0f * miss - 1.0f) * (s->margin + s->leads[MIXTRAIN_SPECIALIST])));
    int table, at;
    for (table = 0; table < MIXTRAIN_TABLES; table++) {
        mixtrain_slot *slot = mixtrain_slot_of(h, table);
        const float decays[3] = {0.98f, 0.6f, 4096.0f / (4096.0f + mixtrain_age(h, slot->visited))};
        for (at = 0; at < 3; at++) {
            slot->errors[at] = decays[at] * slot->errors[at] + s->sign * error;
            slot->variances[at] = decays[at] * slot->variances[at] + variance;
        }
        slot->logit = s->sign * s->margin;
        slot->visited = h->now;
        mixtrain_tally(h, slot, bit != 0);
    }
    mixtrain_push(h, bit != 0);
    for (at = 0; at < MIXTRAIN_MEANS; at++)
        h->means[at] = mixtrain_settle(h->means[at] + mixtrain_means[at].rate * (sources[mixtrain_means[at].source] - h->means[at]));
    h->byte_gain += gain;
    h->word_gain += gain;
    h->byte_cost += cost;
    h->word_cost += cost;
    if (h->place == 0) {
        h->last_byte_cost = h->byte_cost;
        h->byte_gain = h->byte_cost = 0.0f;
        if (!h->atoms[3]) h->word_gain = h->word_cost = 0.0f;
        h->bytes++;
        mixtrain_remember(s, h->atoms[0]);
    }
}

#if defined(MIXTRAIN_POP_CLANG)
#pragma float_control(pop)
#elif defined(MIXTRAIN_POP_GCC)
#pragma GCC pop_options
#endif
#endif
