/* The arithmetic decoder of the weights' levels. */
typedef struct {
    const unsigned char *next;
    unsigned low, high, code, size;
    unsigned short tallies[4][256][2];
} mixtrain_unpacker;

/* The next level's difference from that in the set before. Its bits have the odds of their tallies, which are kept for
 * four sizes of the latest differences, and are stored less 1. */
static int mixtrain_next_difference(mixtrain_unpacker *u) {
    const unsigned size_class = 2 * u->size >> MIXTRAIN_WEIGHT_BITS;
    int node = 1;
    while (!(node >> MIXTRAIN_WEIGHT_BITS)) {
        unsigned short *tally = u->tallies[size_class < 3 ? size_class : 3][node];
        unsigned middle;
        int bit;
        while (!((u->low ^ u->high) >> 24)) {
            u->low <<= 8;
            u->high = u->high << 8 | 255;
            u->code = u->code << 8 | *u->next++;
        }
        middle = u->low + (u->high - u->low) / (tally[0] + tally[1] + 2u) * (tally[0] + 1u);
        bit = u->code > middle;
        if (bit) u->low = middle + 1;
        else u->high = middle;
        tally[bit] += 2;
        if (tally[0] + tally[1] + 2 >= 2048) {
            tally[0] = (unsigned short)((tally[0] + 1) / 2);
            tally[1] = (unsigned short)((tally[1] + 1) / 2);
        }
        node = 2 * node + bit;
    }
    node -= 3 << (MIXTRAIN_WEIGHT_BITS - 1);
    u->size += (unsigned)(node < 0 ? -node : node) - u->size / 8;
    return node;
}

/* Writes every set of weights. */
static void mixtrain_unpack(mixtrain_core *s) {
    const int half = 1 << (MIXTRAIN_WEIGHT_BITS - 1);
    const unsigned short *extras = mixtrain_extras;
    const mixtrain_layer *layer;
    mixtrain_unpacker u;
    int set, row, output;
    mixtrain_zero(&u, sizeof u);
    u.next = mixtrain_weights;
    for (set = 0; set <= MIXTRAIN_REGIONS; set++) {
        signed char *level = s->levels;
        for (layer = mixtrain_layers; layer < mixtrain_layers + MIXTRAIN_MATRICES; layer++) {
            float *to = s->sets[set] + layer->weights_at;
#if MIXTRAIN_INTEGER
            mixtrain_clear_words(to, layer);
#endif
            for (row = 0; row <= layer->inputs; row++) {
                for (output = 0; output < layer->outputs; output++) {
                    const int col = output / layer->units * layer->hidden + output % layer->units;
                    float scale;
                    if (row == layer->inputs) {
                        to[(MIXTRAIN_INTEGER ? 0 : row * layer->cols) + col] = mixtrain_stored(extras[output]);
                        continue;
                    }
                    scale = mixtrain_stored(extras[layer->outputs + output]);
                    *level = (signed char)(((*level + mixtrain_next_difference(&u) + 3 * half) & (2 * half - 1)) - half);
#if MIXTRAIN_INTEGER
                    mixtrain_put_level(to, layer, row, col, *level++, scale);
#else
                    to[row * layer->cols + col] = (float)*level++ * scale;
#endif
                }
            }
            extras += layer->outputs * (layer->inputs ? 2 : 1);
        }
    }
}

