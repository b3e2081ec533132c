//! The runtime as a compressor links it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use mixtrain_runtime::vector::isa::Isa;
use mixtrain_runtime::{Model, Predictor};
use mixtrain_support::files::sha256;
use mixtrain_train::random::Random;

use crate::site::repository;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps this method's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps this method's contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// What a compressor hands over for one bit.
#[derive(Clone)]
pub struct Row {
    pub logits: Vec<f32>,
    pub final_p: u16,
    pub bit: bool,
}

/// The `final_p` of a row that the model skips.
pub const SKIPPED: u16 = 0;
pub const EARLIER: &[u8] = b"the cat sat on the mat, and the dog sat on the cat. ";

/// Rows that spell words, with logits that are not f16s, and now and then not numbers.
pub fn rows(columns: usize, count: usize) -> Vec<Row> {
    let mut random = Random::new(3, 0);
    let words = EARLIER.split_inclusive(|&byte| byte == b' ').collect::<Vec<_>>();
    let bytes: Vec<u8> = (0..count).flat_map(|_| words[random.below(words.len())]).copied().collect();
    let odd = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e-40, -0.0, 7e4, -12.25, 3e-6];
    let row = |row: usize| {
        let bit = bytes[row / 8] >> (7 - row % 8) & 1 == 1;
        let lean = (if bit { 5.0 } else { -5.0 }) + 8.0 * random.signed();
        let mut logits: Vec<f32> = (0..columns).map(|_| lean + random.signed()).collect();
        if row.is_multiple_of(50) {
            logits[random.below(columns)] = odd[random.below(odd.len())];
        }
        Row { logits, final_p: (32768.0 + 3000.0 * lean).max(1.0) as u16, bit }
    };
    (0..count).map(row).collect()
}

pub fn predict(predictor: &mut Predictor, earlier: &[u8], rows: &[Row]) -> Vec<u16> {
    predictor.prime(earlier);
    let step = |row: &Row| {
        if row.final_p == SKIPPED {
            return predictor.skip(row.bit).map(|()| 0).unwrap();
        }
        let p = predictor.predict(&row.logits, row.final_p).unwrap();
        predictor.update(row.bit).unwrap();
        p
    };
    rows.iter().map(step).collect()
}

pub fn golden(name: &str) -> Model {
    Model::from_bytes(&std::fs::read(repository().join(format!("tests/golden/{name}.safetensors"))).unwrap()).unwrap()
}

#[test]
fn probabilities_have_the_golden_hash_on_every_instruction_set() {
    let hashes = [
        ("model-v1-replace-int8", "f773f6173fb585005f3122f30d048be56f018f382637d0c76f72e2f59d8f511e"),
        ("model-v1-residual-f16", "38f864792acafd931cfe652e20438682aaeea755ea22d01cfc3775214a460f81"),
        ("model-v2-learning-int8", "1c372eb8f0421da96b294b3d4c3b4799969f20267eb261b74ef4189e89135822"),
        ("model-v2-cmix-lex", "a68d867964dfeec6e421a29bd35423e0a1068e37a3dff7ff2f2721d722c6dfa9"),
        ("model-v3-pooled-integer", "7b6f100cb558d92c78e6313df23ea3677f6de3b52bfabdb6a7f0114d2eecbc48"),
        ("model-v3-cmix-lex", "90691ba66c688860fb969cc4c657028ffa25a7f11253000875f374afcc494372"),
        ("model-v3-cmix-lex-wide", "948064ac3e9fdf0ed886daaed49a62becc528e796c03c8c0258b6ef688278d66"),
        ("model-v4-online", "0108fe4ea663086b392a94ed0ed7d412d1c887c0544c29c5ab78f1b2e4574603"),
    ];
    // When a built-in model changes, its old file goes into `golden`, and its hash into the list above.
    let built_in = [
        ("cmix-lex", "609b96ceea4e1da3432b334a0ac51952b30cf508b32476cf6edf8bccacc531e4"),
        ("cmix-lex-wide", "02ff6b08c65f4d84a96b93cb971a206a06007f74cf70ed6ebfabb3aa6c07fc4f"),
    ];
    let built_in =
        built_in.map(|(name, hash)| (name, mixtrain::Trained::open(name.as_ref(), &[]).unwrap().model, hash));
    for (name, model, hash) in hashes.map(|(name, hash)| (name, golden(name), hash)).into_iter().chain(built_in) {
        for isa in Isa::available() {
            let found =
                predict(&mut Predictor::on(&model, isa).unwrap(), EARLIER, &rows(model.columns().len(), 20_000));
            assert_eq!(sha256(bytemuck::cast_slice(&found)), hash, "{name} on {}", isa.name());
        }
    }
}

#[test]
fn nothing_is_allocated_per_bit_or_at_a_reset() {
    for model in ["model-v2-learning-int8", "model-v4-online"].map(golden) {
        let mut predictor = Predictor::new(&model).unwrap();
        let rows = rows(model.columns().len(), 20 * model.spec().reset_bytes);
        let before = ALLOCATIONS.get();
        predict(&mut predictor, EARLIER, &rows);
        assert_eq!(ALLOCATIONS.get() - before, 1, "only the list of results");
    }
}

#[test]
fn a_reset_is_a_fresh_start_after_the_text_so_far() {
    let model = golden("model-v1-replace-int8");
    let period = 8 * model.spec().reset_bytes;
    let rows = rows(model.columns().len(), 2 * period);
    let spelt = rows[..period].chunks(8).map(|bits| bits.iter().fold(0, |byte, row| byte << 1 | u8::from(row.bit)));
    let text: Vec<u8> = EARLIER.iter().copied().chain(spelt).collect();
    let run = |earlier: &[u8], rows: &[Row]| predict(&mut Predictor::new(&model).unwrap(), earlier, rows);
    assert_eq!(run(EARLIER, &rows)[period..], run(&text, &rows[period..]));
    assert_ne!(run(EARLIER, &rows[period..]), run(&text, &rows[period..]));
}

#[test]
fn the_checked_calls_refuse_a_mistake_and_change_nothing() {
    let model = golden("model-v1-replace-int8");
    let rows = rows(25, 100);
    let mut predictor = Predictor::new(&model).unwrap();
    predictor.prime(EARLIER);
    let step = |row: &Row| {
        assert!(predictor.update(true).is_err());
        assert!([0, 23, 26].iter().all(|&length| predictor.predict(&vec![0.0; length], 1).is_err()));
        let p = predictor.predict(&row.logits, row.final_p).unwrap();
        assert!(predictor.predict(&row.logits, 1).is_err() && predictor.skip(true).is_err());
        predictor.update(row.bit).map(|()| p).unwrap()
    };
    assert_eq!(
        rows.iter().map(step).collect::<Vec<_>>(),
        predict(&mut Predictor::new(&model).unwrap(), EARLIER, &rows)
    );
}
