//! Compressors and models drawn from a seed.

use mixtrain_runtime::spec::{Atom, Kind, Mixers, Mode};
use mixtrain_train::config::{Config, Context, Groups, KeyPart, Letters};
use mixtrain_train::random::Random;

use crate::foreign::Foreign;

/// The seeds that the property tests take.
pub const SEEDS: std::ops::Range<u64> = 0..12;
/// Further seeds, whose models have pools.
pub const WIDE_SEEDS: std::ops::Range<u64> = 12..17;
/// Further seeds, whose models have online mixers before the network. Those of the even ones have pools too.
pub const ONLINE_SEEDS: std::ops::Range<u64> = 17..21;

const ATOMS: [Atom; Atom::COUNT] = {
    use Atom::*;
    [Byte1, Byte2, Byte3, Byte4, Byte5, Byte6, Word, PreviousWord, ThirdWord]
};

fn groups(random: &mut Random) -> Groups {
    let mut on = || random.below(4) > 0;
    let context = |_| {
        let key = ATOMS.into_iter().filter(|_| !on()).map(KeyPart::Text).collect();
        Context { key, errors: on(), recency: on(), counts: on() }
    };
    let mut contexts: Vec<Context> = (0..16).map(context).collect();
    let switches = Groups::switched(on);
    contexts.truncate(random.below(17));
    let letters = vec![Letters::Text(format!("{}-255", random.below(200))), Letters::Byte(random.word() as u8)];
    let table_bits = 8 + random.below(5) as u32;
    Groups { table_bits, contexts, letters, ..switches }
}

/// A group of online mixers. Their tables are so small that contexts often share a vector.
pub fn mixers(seed: u64) -> Mixers {
    let mut random = Random::new(seed, 8);
    let parts = ["partial", "place", "confidence", "byte1", "byte2", "byte6", "word", "previous_word", "third_word"];
    let count = 1 + random.below(6);
    let mut selector = |_| (0..random.below(4)).map(|_| parts[random.below(parts.len())].to_owned()).collect();
    let selectors = (0..count).map(&mut selector).collect();
    Mixers { selectors, rate: 0.02, decay_rows: 500, max_vectors: 1 + random.below(300) as u32, ..Mixers::default() }
}

/// A compressor, and the config of a model for it. The first seeds hold the extremes: 200 columns, width 256,
/// eight layers, sequences of 1,024 rows, and no layer at all.
pub fn case(seed: u64) -> (Foreign, Config) {
    let mut random = Random::new(seed, 7);
    let mut config = Config { features: groups(&mut random), ..Config::default() };
    let (experts, sides) =
        if seed == 0 { (180, 19) } else { (1 + random.below(40), random.below(2) * random.below(20)) };
    let has_final = seed == 0 || random.below(2) == 1;
    let skipped = [0.0, 0.0, 0.4][random.below(3)];
    let depth = [1, 2, 8, 2, 0].get(seed as usize).copied().unwrap_or_else(|| 1 + random.below(4));
    let layer = |at: usize| {
        let width = if (seed, at) == (1, 1) { 256 } else { 2 + random.below(50) };
        let kind = if seed == 3 { &Kind::Recurrent } else { &Kind::NATIVE[random.below(Kind::NATIVE.len())] };
        format!("{}:{width}", kind.name())
    };
    config.model.layers = Some((0..depth).map(layer).collect());
    config.model.mode = [Mode::Replace, Mode::Residual][random.below(2)];
    if ONLINE_SEEDS.contains(&seed) {
        config.model.mode = if seed < 20 { Mode::Replace } else { Mode::Residual };
    }
    config.model.sequence_rows = if seed == 3 { 1024 } else { [64, 64, 24, 100, 128, 256][random.below(6)] };
    config.model.reset_bytes = (seed != 3 && random.below(2) == 1).then(|| 8 * (2 + random.below(12)));
    config.model.drop = (experts > 2 && random.below(3) == 0).then(|| "expert.1".to_owned()).into_iter().collect();
    config.model.sure_logit = (seed > 4 && !seed.is_multiple_of(3)).then_some(3.5);
    let is_online = ONLINE_SEEDS.contains(&seed);
    config.online_before = is_online.then(|| mixers(seed));
    let is_wide = WIDE_SEEDS.contains(&seed) || (is_online && seed.is_multiple_of(2));
    config.model.pools = Some(if is_wide { 1 + random.below(40) } else { 0 });
    config.model.gates = is_wide.then(|| 1 + random.below(20));
    let experts = if is_wide { 4 * experts + 3 } else { experts };
    (Foreign { seed, experts, sides, has_final, skipped }, config)
}
