//! The feature pass against the history that a decoder keeps.

use mixtrain_runtime::inputs::History;
use mixtrain_runtime::spec::Mode;
use mixtrain_testkit::fixture::Fixture;
use mixtrain_train::tile::TileShape;

#[test]
fn every_prepared_row_is_the_decoders_bit_for_bit() {
    // Their tables are so small that contexts often meet in one slot.
    for fixture in Fixture::variety()
        .chain(Fixture::wide())
        .chain([Mode::Replace, Mode::Residual].map(Fixture::with_confident_misses))
    {
        let shape = &fixture.shape;
        let name = &fixture.name;
        let tiles = TileShape::new(shape);
        let mut history = History::new(&fixture.spec).unwrap();
        for prepared in fixture.corpus.blocks() {
            let block = &prepared.block;
            let mut binding = block.manifest().bind(&fixture.spec).unwrap();
            let sequences = prepared.words().chunks(tiles.sequence_words()).flat_map(|words| tiles.read(words));
            let mut places = sequences.flat_map(|tile| (0..tile.rows).map(move |row| (tile, row)));
            history.prime(block.context());
            for (at, (&label, final_p)) in block.labels().iter().zip(block.probabilities(0..block.rows())).enumerate() {
                if block.is_skipped(at) || history.observe(block.model_row(at, &mut binding), final_p).is_some() {
                    history.skip(label == 1);
                    continue;
                }
                let (tile, row) = places.next().unwrap();
                assert_eq!(row, history.sequence_row % 64, "{name}: row {at}");
                assert_eq!(&tile.quantised[row * shape.experts()..][..shape.experts()], history.quantised(), "{name}");
                assert_eq!(&tile.context[row * shape.context..][..shape.context], history.columns(), "{name}: {at}");
                let bytes = [tile.partial[row], tile.last[row], tile.labels[row]];
                assert_eq!(
                    bytes,
                    [history.state.text.partial, history.state.text.last_byte(), label],
                    "{name}: row {at}"
                );
                assert!(row > 0 || tile.means == &history.state.mean_values[..shape.means.len()], "{name}: row {at}");
                let logit = history.reference().sign * history.reference().margin;
                assert!(tile.reference[row] == logit, "{name}: row {at}");
                assert!(f32::from(tile.signs[row]) == history.reference().sign, "{name}: row {at}");
                if let Some(&number) = tile.numbers.get(row) {
                    let mut pooled = vec![0; shape.front.inputs];
                    prepared.front_columns.read(number, &mut pooled);
                    assert_eq!(pooled, history.experts.front.get(), "{name}: row {at}");
                }
                history.record(label == 1);
            }
            assert!(places.next().is_none(), "{name}");
        }
    }
}
