#define MIXTRAIN_LARGEST ((1u << MIXTRAIN_PROBABILITY_BITS) - 1u)

/* The numerator of the probability of `bit`, given the numerator `p` of the probability of a 1. */
MIXTRAIN_TINY float mixtrain_share_of(unsigned p, int bit) { return (float)(int)(bit ? p : MIXTRAIN_LARGEST + 1u - p); }

/* What a coder makes of a logit. The smaller tail keeps its precision. */
MIXTRAIN_TINY unsigned mixtrain_probability(float logit) {
    const float tail = (float)(int)(MIXTRAIN_LARGEST - 1u) * (1.0f / (1.0f + mixtrain_exp(mixtrain_abs(logit))));
    const int whole = (int)tail;
    if (MIXTRAIN_PROBABILITY_BITS == 16 && logit >= 17.0f) return MIXTRAIN_LARGEST;
    return (unsigned)(logit > 0.0f ? (int)MIXTRAIN_LARGEST - whole - ((float)whole < tail) : 1 + whole);
}

#if MIXTRAIN_FALLBACK
#define MIXTRAIN_NAT 16777216

/* The model's probability and the backup, each weighted by how well it has coded the stream so far. */
static unsigned mixtrain_fall_back(mixtrain_core *s, unsigned model) {
    const unsigned backup = s->backup_p;
    const int leader = (int)(s->lead > 0 ? model : backup), other = (int)(s->lead > 0 ? backup : model);
    const int rounding = s->lead > 0 ? (other > leader) - (other < leader) : 0;
    s->model_p = model;
    if (s->lead < -10 * MIXTRAIN_NAT || s->lead >= 18 * MIXTRAIN_NAT) return (unsigned)leader;
    return (unsigned)(leader + rounding + (int)(1.0f / (1.0f + mixtrain_exp(mixtrain_abs((float)s->lead) / 16777216.0f)) * (float)(other - leader)));
}

/* Adds what the model saved on a bit to its lead over the backup. */
static void mixtrain_update_lead(mixtrain_core *s, int bit) {
    const int most = (s->lead < -10 * MIXTRAIN_NAT ? -10 : 32) * MIXTRAIN_NAT, least = -16 * MIXTRAIN_NAT;
    const int lead = s->lead + (int)(mixtrain_ln(mixtrain_share_of(s->model_p, bit) / mixtrain_share_of(s->backup_p, bit)) * 16777216.0f);
    s->lead = lead < least ? least : lead > most ? most : lead;
}
#else
#define mixtrain_fall_back(s, model) (model)
#endif

