/* The file of `export --c-source` defines these, once for the whole program. */
#ifdef __cplusplus
extern "C" {
#endif
extern mixtrain_state mixtrain_mixer;
void mixtrain_init(mixtrain_state *state);
void mixtrain_prime(mixtrain_state *state, const unsigned char *text, unsigned long length);
unsigned mixtrain_predict(mixtrain_state *state, const float *logits, unsigned final_p);
void mixtrain_update(mixtrain_state *state, int bit);
void mixtrain_skip(mixtrain_state *state, int bit);
#ifdef __cplusplus
}
#endif
