//! Anyone's burn module on our batches, and under our scoring.
#![cfg(feature = "gpu")]

use mixtrain::burn::data::dataloader::DataLoaderBuilder;
use mixtrain::burn::nn::LinearConfig;
use mixtrain::burn::prelude::*;
use mixtrain::burn::tensor::Distribution;
use mixtrain::{Batch, BatchOptions, Context, Error, EvalOptions, Evaluation, ModuleFault, SequenceBatcher, Split};

use crate::hints::with_everything;
use crate::made_up::{CODED, PLACE, Recording, SKIP, stretch};
use crate::site::{Site, list, number};

fn recording() -> Recording {
    with_everything(16, 3000).with_column("answer", "role = \"final\"", |row| stretch(row.p) as f32)
}

fn context(site: &Site) -> Context {
    let mut context = Context::default();
    context.cache_dir = Some(site.path("cache"));
    context
}

fn everything() -> BatchOptions {
    let mut options = BatchOptions::default();
    options.answer = true;
    options.prepared = true;
    options.sequence_rows = 100;
    options
}

fn first_batch(site: &Site, options: &BatchOptions) -> Batch {
    let train = mixtrain::sequences(site.path("data"), Split::Train, options, &context(site)).unwrap();
    let loader = DataLoaderBuilder::new(SequenceBatcher).batch_size(3).set_device(Device::flex()).build(train);
    loader.iter().next().unwrap().unwrap()
}

fn values(tensor: Tensor<2>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

fn score(site: &Site, capture: Option<&str>, forward: impl Fn(&Batch) -> Tensor<2>) -> mixtrain::Result<Evaluation> {
    let mut options = EvalOptions::default();
    options.scope.data = Some(site.path("data"));
    options.capture = capture.map(|folder| site.path(folder));
    let module = LinearConfig::new(2, 1).init(&Device::flex());
    mixtrain::evaluate_module(&module, |_, batch| forward(batch), &everything(), &options, &context(site))
}

#[test]
fn a_batch_holds_the_coded_rows_and_the_answer_only_when_asked() {
    let recording = recording();
    let site = recording.packed(SKIP);
    let plain = first_batch(&site, &BatchOptions::default());
    assert!(plain.final_logit.is_none() && plain.final_columns.is_none() && plain.prepared.is_none());
    assert_eq!(plain.experts.dims(), [3, 64, 2]);

    let batch = first_batch(&site, &everything());
    let coded: Vec<_> = recording.rows.iter().filter(|row| !row.is_skipped).take(300).collect();
    let bits_before = |position: u32, count: u32| {
        let bit = |back: u32| position.checked_sub(back + 1).is_some_and(|at| recording.rows[at as usize].bit);
        (0..count).map(|back| u32::from(bit(back)) << back).sum::<u32>()
    };
    let column = |tensor: Tensor<3>, at: usize| tensor.narrow(2, at, 1).squeeze_dim::<2>(2);
    let warmup_rows = 8 * number(&site.read_json("data/manifest.json")["warmup_bytes"]) as u32;
    type Expected<'a> = &'a dyn Fn(&crate::made_up::Row) -> f32;
    let checks: [(Tensor<2>, Expected); _] = [
        (column(batch.experts, 1), &|row| row.values[1]),
        (column(batch.contexts.unwrap().float(), 1), &|row| row.values[3]),
        (column(batch.final_columns.unwrap(), 0), &|row| row.values[5]),
        (batch.final_logit.unwrap(), &|row| row.values[5]),
        (batch.prepared.unwrap().reference, &|row| row.values[5]),
        (batch.place.unwrap().float(), &|row| (row.position % 8) as f32),
        (batch.partial_byte.unwrap().float(), &|row| {
            ((1 << (row.position % 8)) + bits_before(row.position, row.position % 8)) as f32
        }),
        (column(batch.bytes.unwrap().float(), 0), &|row| bits_before(row.position / 8 * 8, 8) as f32),
        (batch.labels, &|row| row.bit.into()),
        (batch.mask, &|row| (row.position >= warmup_rows).into()),
    ];
    for (at, (found, expected)) in checks.into_iter().enumerate() {
        assert!(
            values(found).iter().zip(&coded).all(|(found, row)| (found - expected(row)).abs() < 0.07),
            "check {at}"
        );
    }
}

#[test]
fn prepared_inputs_without_the_answer_do_not_depend_on_it() {
    let mut options = BatchOptions::default();
    options.prepared = true;
    let other = recording().with_rows(|row| (row.p, row.values[5]) = (0.98 * row.p + 0.01, 0.98 * row.values[5]));
    let [own, other] = [recording(), other].map(|own| first_batch(&own.packed(SKIP), &options).prepared.unwrap());
    assert_eq!(own.inputs.into_data(), other.inputs.into_data());
    assert_eq!(values(own.reference), values(other.reference));
}

#[test]
fn rows_that_spell_no_text_have_no_bytes() {
    let batch = first_batch(&recording().coded_only().packed(&[CODED, PLACE].concat()), &everything());
    assert!(batch.bytes.is_none() && batch.partial_byte.is_none() && batch.place.is_some());
}

#[test]
fn a_module_is_scored_as_our_own_models_are() {
    let site = recording().packed(SKIP);
    site.json("train tiny.toml --out mean --set train.max_steps=0 --set model.fallback=false");
    let expected = site.json("eval mean");
    let found = score(&site, Some("captured"), |batch| batch.experts.clone().mean_dim(2).squeeze_dim(2)).unwrap();
    assert_eq!(expected["rows"], found.summary.rows);
    assert!((number(&expected["saved_percent"]) - found.summary.saved_percent).abs() < 1e-3);
    assert!((number(&expected["saved_percent_ci95"][0]) - found.summary.saved_percent_ci95.unwrap()[0]).abs() < 1e-2);
    assert!(number(&list(&site.json("compare mean captured")["differences"])[0]["points"]).abs() < 1e-3);
}

#[test]
fn a_module_that_knows_what_no_decoder_does_is_refused() {
    let site = recording().packed(SKIP);
    let fault = |forward: &dyn Fn(&Batch) -> Tensor<2>| match score(&site, Some("refused"), forward) {
        Err(Error::Module(fault)) => fault,
        other => panic!("{other:?}"),
    };
    let shifted = |tensor: Tensor<2>, dim: usize| {
        let length = tensor.dims()[dim];
        Tensor::cat(vec![tensor.clone().narrow(dim, 1, length - 1), tensor.narrow(dim, 0, 1) * 0.0], dim)
    };
    let partial = |batch: &Batch| batch.partial_byte.clone().unwrap().float();
    assert!(matches!(fault(&|batch| batch.labels.clone() * 1e-3), ModuleFault::ReadsAhead { .. }));
    assert!(matches!(fault(&|batch| shifted(partial(batch), 1)), ModuleFault::ReadsAhead { .. }));
    let one_row =
        |batch: &Batch| (batch.mask.clone() * 0.0).slice_assign(s![.., 77..78], batch.labels.clone().narrow(1, 77, 1));
    assert_eq!(fault(&one_row), ModuleFault::ReadsAhead { row: 77 });
    assert_eq!(fault(&|batch| shifted(partial(batch), 0)), ModuleFault::ReadsOtherSequences);
    assert_eq!(fault(&|batch| batch.mask.random_like(Distribution::Default)), ModuleFault::Unsteady);
    assert_eq!(fault(&|batch| batch.mask.clone() * f32::NAN), ModuleFault::NotANumber);
    assert!(matches!(fault(&|batch| batch.mask.clone().sum_dim(1)), ModuleFault::Shape { .. }));
    assert!(!site.path("refused").exists());

    // Earlier labels are a decoder's to read.
    let earlier = |batch: &Batch| shifted(batch.labels.clone().flip([1]), 1).flip([1]);
    assert!(score(&site, None, earlier).is_ok());
}
