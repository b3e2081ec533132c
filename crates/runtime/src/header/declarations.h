/* The file of `export --c-source` defines these, once for the whole program. The linker knows them by names
 * that hold the model's identity, so this header links only with the file that was exported beside it. */
#define mixtrain_mixer mixtrain_mixer_of_model_@IDENTITY@
#define mixtrain_init mixtrain_init_of_model_@IDENTITY@
#define mixtrain_prime mixtrain_prime_of_model_@IDENTITY@
#define mixtrain_predict mixtrain_predict_of_model_@IDENTITY@
#define mixtrain_update mixtrain_update_of_model_@IDENTITY@
#define mixtrain_skip mixtrain_skip_of_model_@IDENTITY@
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
