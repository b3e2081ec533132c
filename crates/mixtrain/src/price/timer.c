/* Prints the nanoseconds of processor time that mixer.h takes for a bit of the file `rows`, with that bit's share of a
 * reset. Its argument is the number of rows. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "mixer.h"

typedef struct {
    float values[MIXTRAIN_COLUMNS];
    unsigned final_p, bit, is_skipped;
} timed_row;

static unsigned char text[MIXTRAIN_PRIME_BYTES + 1];

static double least_since(double least, clock_t start) {
    const double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    return seconds < least ? seconds : least;
}

int main(int count, char **words) {
    const size_t length = count == 2 ? (size_t)atol(words[1]) : 0;
    /* The resets that fall among the rows are timed with them. */
    const double resets = (double)length / (8.0 * MIXTRAIN_RESET_BYTES) - (double)(length / 8 / MIXTRAIN_RESET_BYTES);
    timed_row *rows = (timed_row *)malloc(length * sizeof *rows);
    FILE *file = fopen("rows", "rb");
    double coding = 1e9, priming = 1e9;
    size_t at;
    int pass;
    if (!length || !rows || !file || fread(rows, sizeof *rows, length, file) != length) return 1;
    for (at = 0; at < 8 * (size_t)MIXTRAIN_PRIME_BYTES; at++) text[at / 8] = (unsigned char)(2 * text[at / 8] + rows[at % length].bit);
    mixtrain_init(&mixtrain_mixer);
    for (pass = 0; pass < 3; pass++) {
        clock_t start = clock();
        mixtrain_prime(&mixtrain_mixer, text, MIXTRAIN_PRIME_BYTES);
        priming = least_since(priming, start);
        mixtrain_prime(&mixtrain_mixer, text, 0);
        start = clock();
        for (at = 0; at < length; at++) {
            if (rows[at].is_skipped) {
                mixtrain_skip(&mixtrain_mixer, (int)rows[at].bit);
                continue;
            }
            mixtrain_predict(&mixtrain_mixer, rows[at].values, rows[at].final_p);
            mixtrain_update(&mixtrain_mixer, (int)rows[at].bit);
        }
        coding = least_since(coding, start);
    }
    printf("%f\n", 1e9 * (coding + resets * priming) / (double)length);
    return 0;
}
