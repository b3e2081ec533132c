/* Runs mixer.h over the files `earlier` and `rows`, and writes each probability as a u16.
 * A row is MIXTRAIN_COLUMNS logits, then final_p and the bit, all as floats. A final_p of 0 skips it. */
#include <stdio.h>
#include <stdlib.h>

#include "mixer.h"

static unsigned char earlier[1 << 20];

int main(void) {
    FILE *text = fopen("earlier", "rb"), *rows = fopen("rows", "rb");
    /* As badly aligned as its type allows. */
    mixtrain_state *mixer = (mixtrain_state *)(void *)((char *)malloc(sizeof *mixer + 4) + 4);
    float row[MIXTRAIN_COLUMNS + 2];
    mixtrain_init(mixer);
    mixtrain_prime(mixer, earlier, fread(earlier, 1, sizeof earlier, text));
    while (fread(row, sizeof row, 1, rows)) {
        const unsigned final_p = (unsigned)row[MIXTRAIN_COLUMNS];
        const unsigned short p = (unsigned short)(final_p ? mixtrain_predict(mixer, row, final_p) : 0);
        fwrite(&p, sizeof p, 1, stdout);
        (final_p ? mixtrain_update : mixtrain_skip)(mixer, (int)row[MIXTRAIN_COLUMNS + 1]);
    }
    return 0;
}
