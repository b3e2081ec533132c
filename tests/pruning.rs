//! `prune` on experts whose worth is known.

use mixtrain_data::trace::TraceRecord;
use mixtrain_runtime::vector::math::sigmoid;
use mixtrain_testkit::synthetic::probability;
use mixtrain_train::random::Random;

use crate::made_up::Recording;
use crate::site::{BLOCK_BYTES, SPLITS, Site, list};

/// Rows whose experts are the true logit, each under independent noise of one of these deviations.
fn noisy_copies(deviations: [f32; 4]) -> Vec<TraceRecord> {
    let mut random = Random::new(3, 0);
    let record = |_| {
        let truth = 5.0 * random.signed();
        let mut logits = [0.0; 26];
        for (logit, deviation) in logits.iter_mut().zip(deviations) {
            // The sum of three such draws has unit variance.
            *logit = truth + deviation * (0..3).map(|_| random.signed()).sum::<f32>();
        }
        logits[25] = logits.iter().sum::<f32>() / 4.0;
        TraceRecord::new(probability(logits[25]), 0.5 + 0.5 * random.signed() < sigmoid(truth), logits)
    };
    (0..8 * (64 + SPLITS.len() * BLOCK_BYTES)).map(record).collect()
}

#[test]
fn the_noisiest_expert_goes_first_however_long_the_fit() {
    let site = Site::of(&noisy_copies([0.8, 0.8, 3.0, 0.8]));
    let fits = ["train.max_steps=3", "train.epochs=2", "train.epochs=8", "model.mode=residual", "model.body=linear"];
    for fit in fits {
        let pruned = site.json(&format!("prune tiny.toml --keep 3 --out {fit} --set {fit}"));
        assert_eq!(list(&pruned["dropped"]), ["mixer.2"], "{fit}");
    }
}

#[test]
#[ignore = "needs the real recordings"]
fn a_noisy_expert_goes_before_a_good_one_after_a_copy_has_gone() {
    let site = Site::real();
    let mut random = Random::new(6, 0);
    let mut noise = || (0..3).map(|_| random.signed()).sum::<f32>();
    let mut recording = Recording::real(&site).with_rows(|row| {
        let [first, second, third, noisy] = [1.0, 1.1, 0.9, 4.0].map(|deviation| row.values[3] + deviation * noise());
        row.values = vec![first, second, third, first + 0.05 * noise(), noisy];
    });
    recording.columns.truncate(5);
    site.json(&format!("pack {} --out data", recording.write(&site, "trace", "")));
    let pruned = site.json("prune configs/replace.toml --data data --keep 3 --out pruned --set train.epochs=3");
    let kept = list(&pruned["kept"]);
    assert!(kept == ["mixer.0", "mixer.1", "mixer.2"] || kept == ["mixer.1", "mixer.2", "mixer.3"], "{pruned}");
}
