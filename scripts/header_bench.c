/* Times an exported header along a res_v3 trace of cmix, resets included, and prints nanoseconds a bit and bits per byte.
 *
 *     clang -O3 -march=native -include mixer.h scripts/header_bench.c -lm -o bench && ./bench enc.res
 */
#include <math.h>
#include <stdio.h>
#include <time.h>

enum { MOST_ROWS = 1 << 20 };

static mixtrain_state mixer;
static struct { unsigned short final_p; unsigned char flags, reserved; unsigned short slots[26]; } records[MOST_ROWS];
static float logits[MOST_ROWS][MIXTRAIN_COLUMNS];
static unsigned short probabilities[MOST_ROWS];

static float widen(unsigned half) {
    const int exponent = half >> 10 & 31;
    return ldexpf((float)((half & 1023) + (exponent ? 1024 : 0)), (exponent ? exponent : 1) - 25) * (half >> 15 ? -1 : 1);
}

int main(int count, char **words) {
    static const int slots[] = MIXTRAIN_SLOTS;
    FILE *trace = count == 2 ? fopen(words[1], "rb") : NULL;
    const size_t rows = trace ? fread(records, sizeof *records, MOST_ROWS, trace) : 0;
    if (!rows) return fputs("give a res_v3 trace\n", stderr), 1;
    for (size_t row = 0; row < rows; row++)
        for (int column = 0; column < MIXTRAIN_COLUMNS; column++) logits[row][column] = widen(records[row].slots[slots[column]]);
    mixtrain_init(&mixer);
    const clock_t start = clock();
    for (size_t row = 0; row < rows; row++) {
        probabilities[row] = (unsigned short)mixtrain_predict(&mixer, logits[row], records[row].final_p);
        mixtrain_update(&mixer, records[row].flags & 1);
    }
    const double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    double bits = 0;
    for (size_t row = 0; row < rows; row++) bits += 16 - log2(records[row].flags & 1 ? probabilities[row] : 65536 - probabilities[row]);
    printf("%.0f ns a bit, %.12f bits per byte\n", 1e9 * seconds / (double)rows, 8 * bits / (double)rows);
    return 0;
}
