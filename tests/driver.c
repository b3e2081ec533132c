/* Runs mixer.h over the files `earlier` and `rows`, and writes each probability as a u16.
 * A row is MIXTRAIN_COLUMNS logits, then final_p and the bit, all as floats. */
#include <stdio.h>

#include "mixer.h"

static mixtrain_state mixer;
static unsigned char earlier[1 << 20];

int main(void) {
    FILE *text = fopen("earlier", "rb"), *rows = fopen("rows", "rb");
    float row[MIXTRAIN_COLUMNS + 2];
    mixtrain_init(&mixer);
    mixtrain_prime(&mixer, earlier, fread(earlier, 1, sizeof earlier, text));
    while (fread(row, sizeof row, 1, rows)) {
        const unsigned short p = (unsigned short)mixtrain_predict(&mixer, row, (unsigned)row[MIXTRAIN_COLUMNS]);
        fwrite(&p, sizeof p, 1, stdout);
        mixtrain_update(&mixer, (int)row[MIXTRAIN_COLUMNS + 1]);
    }
    return 0;
}
