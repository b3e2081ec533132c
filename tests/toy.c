/* A small context-mixing compressor for the tests of `--compressor`, which can be told to miswrite its trace.
 *
 *   toy HABIT INPUT ARCHIVE [TRACE [SECOND]]      compresses
 *   toy -d HABIT ARCHIVE OUTPUT                   restores
 *
 * With -DWIRED its coder takes the probabilities of the model in mixer.h. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef WIRED
#include "mixer.h"
#endif

enum { ORDERS = 3, SIDE = ORDERS, STATE, COLUMNS, SECOND_EVERY = 8, MOST_BYTES = 1 << 20 };

static const char *habits;
static unsigned char text[MOST_BYTES + 1];
static float logits[ORDERS][1 << 18], weights[ORDERS] = {0.4f, 0.4f, 0.4f};
static FILE *archive, *trace, *second;
static unsigned low, high = ~0u, window;

static int has(const char *habit) { return strstr(habits, habit) != NULL; }
static float squash(float logit) { return 1 / (1 + expf(-logit)); }

/* Codes `bit`, or decodes one if that is negative. */
static int code(int bit, unsigned p) {
    const unsigned middle = low + (unsigned)((unsigned long long)(high - low) * p >> 16);
    const int decodes = bit < 0;
    if (decodes) bit = window <= middle;
    if (bit) high = middle; else low = middle + 1;
    for (; (low ^ high) >> 24 == 0; low <<= 8, high = high << 8 | 255) {
        if (decodes) window = window << 8 | (getc(archive) & 255); else putc(high >> 24, archive);
    }
    return bit;
}

static void record(long row, int bit, int skipped, unsigned p, float *columns, float error) {
    static long records;
    const long at = row / 8;
    if (has("own-skip")) skipped = fabsf(error) < 0.1f;
    if (skipped && has("coded")) return;
    if (records++ % SECOND_EVERY == 0 && second) {
        const float state = has("late-second") ? text[at] : columns[STATE];
        fwrite(&state, 4, 1, second);
    }
    if (has("half-update")) columns[1] += 0.5f * error;
    if (has("last-place") && row % 8 == 7) columns[2] += 0.001f * error;
    if (has("own-byte")) columns[SIDE] = text[at];
    if (has("far-ahead")) columns[SIDE] = text[at + 20];
    if (has("process-id")) columns[SIDE] = getpid();
    if (has("late-final")) p += 2 * bit - 1;
    if (has("timid-final")) p = 32768 + ((int)p - 32768) * 7 / 8;
    const unsigned char head[4] = {bit | skipped << 1, row % 8, p & 255, p >> 8};
    fwrite(head, 1, 4, trace);
    fwrite(columns, 4, STATE, trace);
}

static void code_text(long length, int decodes) {
    for (long row = 0; row < 8 * length; row++) {
        const long at = row / 8;
        const unsigned partial = (256u + text[at]) >> (8 - row % 8);
        const unsigned before[ORDERS] = {0, at > 0 ? text[at - 1] : 0, at > 1 ? text[at - 1] * 31u + text[at - 2] : 0};
        float *own[ORDERS], columns[COLUMNS], sum = 0;
        for (int order = 0; order < ORDERS; order++) {
            own[order] = &logits[order][(before[order] % 1021) << 8 | partial];
            sum += weights[order] * (columns[order] = *own[order]);
        }
        columns[SIDE] = before[1] % 7;
        columns[STATE] = before[1];
        const int skipped = has("skips") && fabsf(sum) > 2.5f;
        const unsigned final_p = 2 + (unsigned)(65532 * squash(sum));
        unsigned p = final_p;
#ifdef WIRED
        float given[COLUMNS];
        for (int column = 0; column < COLUMNS; column++) given[column] = columns[column];
        if (has("swapped")) given[0] = columns[2], given[2] = columns[0];
        const unsigned models = mixtrain_predict(&mixtrain_mixer, given, final_p);
        if (!has("unused")) p = models;
#endif
        const int bit = code(decodes ? -1 : text[at] >> (7 - row % 8) & 1, p);
        text[at] |= bit << (7 - row % 8);
#ifdef WIRED
        mixtrain_update(&mixtrain_mixer, bit);
#endif
        for (int order = 0; order < ORDERS; order++) {
            weights[order] += 0.002f * (bit - squash(sum)) * columns[order];
            *own[order] += 0.4f * (bit - squash(columns[order]));
        }
        if (trace && has("tires") && at == (access("sooner", F_OK) ? 5000 : 2000)) exit(4);
        if (trace && !(has("half-trace") && at >= length / 2)) record(row, bit, skipped, final_p, columns, bit - squash(sum));
    }
}

/* Writes some pairs of letters as one byte, and capitals for the rest, as a dictionary's transform might. */
static long transform(long length) {
    long written = 0;
    for (long at = 0; at < length; at++) {
        if (text[at] == 'e' && at + 1 < length && text[at + 1] < 128) text[written++] = 128 + text[++at];
        else text[written++] = text[at] ^ 32;
    }
    return written;
}

int main(int count, char **words) {
    const int decodes = !strcmp(words[1], "-d");
    int length;
    habits = words[1 + decodes];
#ifdef WIRED
    mixtrain_init(&mixtrain_mixer);
#endif
    if (decodes) {
        archive = fopen(words[3], "rb");
        if (fread(&length, 4, 1, archive) != 1) return 1;
        for (int byte = 0; byte < 4; byte++) window = window << 8 | (getc(archive) & 255);
        code_text(length, 1);
        return fwrite(text, 1, length, fopen(words[4], "wb")) != (size_t)length;
    }
    length = fread(text, 1, MOST_BYTES, fopen(words[2], "rb"));
    fprintf(fopen("runs.log", "a"), "%d %s\n", getpid(), words[2]);
    fflush(NULL);
    /* A file's first word can make it go wrong, unless there is a file `mended`. */
    if (access("mended", F_OK)) {
        if (!memcmp(text, "crash", 5)) return puts("out of luck"), 3;
        if (!memcmp(text, "mute", 4)) return 0;
        if (!memcmp(text, "hang", 4)) pause();
    }
    archive = fopen(words[3], "wb");
    if (count > 5) second = fopen(words[5], "wb");
    if (count > 4) trace = fopen(words[4], "wb");
    if (has("transform")) length = transform(length);
    fwrite(&length, 4, 1, archive);
    code_text(length, 0);
    for (int shift = 24; shift >= 0; shift -= 8) putc(low >> shift, archive);
    return 0;
}
