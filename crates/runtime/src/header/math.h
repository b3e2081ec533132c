typedef float mixtrain_floats MIXTRAIN_VECTOR;
typedef int mixtrain_ints MIXTRAIN_VECTOR;
typedef unsigned mixtrain_words MIXTRAIN_VECTOR;
typedef union { float f; unsigned u; } mixtrain_word;
typedef union { mixtrain_floats f; mixtrain_ints i; mixtrain_words u; float lane[MIXTRAIN_LANES]; } mixtrain_vector;

/* The vector that starts at a float, and a loop over those of `count` floats. */
#define MIXTRAIN_AT(floats) (*(mixtrain_floats *)(floats))
#define MIXTRAIN_OF(floats) (*(const mixtrain_floats *)(floats))
#define MIXTRAIN_EACH(at, count) for (at = 0; at < (count); at += MIXTRAIN_LANES)

MIXTRAIN_TINY unsigned mixtrain_bits(float x) { mixtrain_word w; w.f = x; return w.u; }
MIXTRAIN_TINY float mixtrain_float(unsigned bits) { mixtrain_word w; w.u = bits; return w.f; }
MIXTRAIN_TINY float mixtrain_abs(float x) { return mixtrain_float(mixtrain_bits(x) & 0x7fffffffu); }
MIXTRAIN_TINY float mixtrain_flush_subnormal(float x) { return (x + 1e-9f) - 1e-9f; }
MIXTRAIN_TINY float mixtrain_within(float x, float least, float most) { return x < least ? least : x > most ? most : x; }

MIXTRAIN_TINY mixtrain_floats mixtrain_all(float x) {
    const mixtrain_floats zero = {0};
    return x - zero;
}

MIXTRAIN_TINY float mixtrain_first(mixtrain_floats x) {
    mixtrain_vector v;
    v.f = x;
    return v.lane[0];
}

MIXTRAIN_ONCE void mixtrain_zero(void *memory, unsigned long long size) {
    const mixtrain_floats zero = {0};
    unsigned char *bytes = (unsigned char *)memory;
    for (; size >= sizeof zero; size -= sizeof zero, bytes += sizeof zero) *(mixtrain_floats *)(void *)bytes = zero;
    while (size--) *bytes++ = 0;
}

/* Clamps each lane to plus or minus the float whose bit pattern is `limit`. */
MIXTRAIN_TINY mixtrain_floats mixtrain_clamps(mixtrain_floats x, int limit) {
    mixtrain_vector v;
    mixtrain_ints excess;
    v.f = x;
    excess = (v.i & 0x7fffffff) - limit;
    v.i -= excess & ~(excess >> 31);
    return v.f;
}

/* Clamps to plus or minus 4096 and rounds to a multiple of about 1e-16, so that no product is huge or subnormal. */
MIXTRAIN_TINY mixtrain_floats mixtrain_clamp_finite(mixtrain_floats x) { return (mixtrain_clamps(x, 0x45800000) + 1e-9f) - 1e-9f; }

/* Rounds to the nearest integers, clamped to plus or minus 127. */
MIXTRAIN_INNER mixtrain_floats mixtrain_rounds(mixtrain_floats x) {
    return (mixtrain_clamps(x, 0x42fe0000) + 12582912.0f) - 12582912.0f;
}

MIXTRAIN_INNER mixtrain_floats mixtrain_rough_lns(mixtrain_floats x) {
    mixtrain_vector v;
    v.f = x;
    v.u -= 0x3f800000u;
    return MIXTRAIN_TO_FLOATS(v.i) * (0.69314718f / 8388608.0f);
}

MIXTRAIN_INNER mixtrain_floats mixtrain_squashes(mixtrain_floats x) {
    mixtrain_vector v, size;
    v.f = x;
    size.u = v.u & 0x7fffffffu;
    size.f = mixtrain_rough_lns(1.0f + size.f);
    size.u |= v.u & 0x80000000u;
    return size.f;
}

MIXTRAIN_INNER mixtrain_floats mixtrain_exps(mixtrain_floats x) {
    mixtrain_vector v, shifted;
    const mixtrain_floats power = mixtrain_clamps(x, 0x41a00000) * 1.44269504f;
    mixtrain_floats f, tail;
    shifted.f = power + 12582912.0f;
    f = power - (shifted.f - 12582912.0f);
    tail = 0.05550893f + f * (0.009671698f + f * 0.0013218672f);
    v.f = 1.0f + f * (0.6931469f + f * (0.24022238f + f * tail));
    v.u += shifted.u << 23;
    return v.f;
}

MIXTRAIN_INNER mixtrain_floats mixtrain_sigmoids(mixtrain_floats x) { return 1.0f / (1.0f + mixtrain_exps(-x)); }
MIXTRAIN_ONCE float mixtrain_exp(float x) { return mixtrain_first(mixtrain_exps(mixtrain_all(x))); }

MIXTRAIN_ONCE float mixtrain_ln(float x) {
    unsigned moved = mixtrain_bits(x) + (0x3f800000u - 0x3f3504f3u);
    float mantissa = mixtrain_float((moved & 0x007fffffu) + 0x3f3504f3u);
    float r = (mantissa - 1.0f) / (mantissa + 1.0f), r2 = r * r;
    return (float)((int)(moved >> 23) - 127) * 0.69314718f + r * (2.0f + r2 * (0.6666667f + r2 * (0.4f + r2 * 0.2925f)));
}

/* The sum of 8 floats: the upper half onto the lower, until one is left. */
MIXTRAIN_INNER float mixtrain_sum(const float *v) { return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7])); }

/* The sum of `count` products, in 16 lanes. One side has zeros up to a whole vector. */
MIXTRAIN_ONCE float mixtrain_dot(const float *a, const float *b, int count) {
    float lanes[8];
    int lane, at;
    MIXTRAIN_EACH(lane, 8) {
        mixtrain_floats low = {0}, high = {0};
        for (at = lane; at + 8 < count; at += 16) {
            low += MIXTRAIN_OF(a + at) * MIXTRAIN_OF(b + at);
            high += MIXTRAIN_OF(a + at + 8) * MIXTRAIN_OF(b + at + 8);
        }
        if (at < count) low += MIXTRAIN_OF(a + at) * MIXTRAIN_OF(b + at);
        MIXTRAIN_AT(lanes + lane) = low + high;
    }
    return mixtrain_sum(lanes);
}

/* The value of a stored float. */
MIXTRAIN_ONCE float mixtrain_stored(unsigned bits) {
#if MIXTRAIN_PRECISION == 32
    return mixtrain_float(bits);
#else
    const unsigned size = bits & 0x7fffu;
    const float value = size < 0x400u ? (float)(int)size / 16777216.0f : mixtrain_float((size << 13) + 0x38000000u);
    return mixtrain_float(mixtrain_bits(value) | (bits & 0x8000u) << 16);
#endif
}

