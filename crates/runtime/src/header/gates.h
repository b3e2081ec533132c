/* The front with a gate for each expert. It has no weights, and its reference is the experts' mean. */
#define MIXTRAIN_ALL_EXPERTS(s) (s)->quantised
MIXTRAIN_TINY void mixtrain_front_init(mixtrain_core *s) { (void)s; }
MIXTRAIN_TINY void mixtrain_front_forward(mixtrain_core *s, float *row, const float *weights) { (void)s, (void)row, (void)weights; }

MIXTRAIN_TINY float mixtrain_front_reference(mixtrain_core *s, float *votes) {
    const float logit = mixtrain_dot(s->leads, s->present, MIXTRAIN_EXPERTS) / (float)MIXTRAIN_EXPERTS;
    *votes = mixtrain_dot(s->quantised, s->present, MIXTRAIN_EXPERTS);
    return logit;
}

