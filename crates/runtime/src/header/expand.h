/* Adds a stored set to the weights. A layer's biases are the row after its inputs'. */
MIXTRAIN_ONCE void mixtrain_add_set(float *to, int set) {
    const mixtrain_layer *layer;
    int row, col, weight = set * MIXTRAIN_SET_WEIGHTS, extra = set * MIXTRAIN_SET_EXTRAS;
    for (layer = mixtrain_layers; layer < mixtrain_layers + MIXTRAIN_MATRICES; layer++) {
        for (row = 0; row <= layer->inputs; row++, to += layer->cols) {
            for (col = 0; col < layer->outputs; col++) {
                float *own = to + col / layer->units * layer->hidden + col % layer->units;
                if (row == layer->inputs) *own += mixtrain_stored(mixtrain_extras[extra + col]);
#if MIXTRAIN_PRECISION == 8
                else *own += (float)mixtrain_weights[weight++] * mixtrain_stored(mixtrain_extras[extra + layer->outputs + col]);
#else
                else *own += mixtrain_stored(mixtrain_weights[weight++]);
#endif
            }
        }
        extra += layer->outputs * (MIXTRAIN_PRECISION == 8 && layer->inputs ? 2 : 1);
    }
}

/* Writes the weights of a region, or the common ones for 0. */
MIXTRAIN_TINY void mixtrain_expand(float *weights, unsigned region) {
    mixtrain_zero(weights, sizeof(float) * MIXTRAIN_WEIGHTS);
    mixtrain_add_set(weights, 0);
    if (MIXTRAIN_REGIONS && region) mixtrain_add_set(weights, (int)region);
}

