//! What `twinmon export` writes, `twinmon import` reads back exactly.

use std::fs;

use anyhow::Result;
use twinmon_bench::{
    feed::native_series,
    fleet::{Fleet, Plan},
    harness::Cluster,
    systems::read,
    verify::Difference,
};
use twinmon_formats::NAN_BITS;
use twinmon_model::{
    Attribute, DAY_MINUTES, Minute, STALE_BITS, Sample, Selection, Selector, Series, SeriesKey,
    Server,
};

/// Names that need every kind of quoting, and values that text could lose.
fn awkward_series(first: Minute) -> Result<Series> {
    let labels = [("job", "node"), ("路径", "a,\"b\"\\\n=c{}")];
    let attribute = Attribute::new("disk.温度", labels)?;
    let key = SeriesKey { attribute, server: Server::new("odd, \"host\"")? };
    let [nan, stale] = [NAN_BITS, STALE_BITS].map(f64::from_bits);
    let values = [-0.0, 0.1 + 0.2, 5e-324, f64::MAX, f64::NEG_INFINITY, nan, stale, 2e53];
    let sample = |(value, at)| Sample::new(Minute(at).start(), value);
    Ok(Series { key, column: values.into_iter().zip(first.0..).map(sample).collect() })
}

#[test]
fn an_export_of_two_pairs_fills_a_single_node() -> Result<()> {
    let fleet = Fleet::new(Plan::until_now(1, 6, 3, 4 * DAY_MINUTES))?;
    let range = fleet.range(fleet.steps());
    let sent: Vec<_> = fleet.all_series().chain([awkward_series(range.from.minute())?]).collect();
    let (source, target) = (Cluster::pairs(2)?, Cluster::single()?);
    native_series(&source.client()?, sent.clone())?;

    let (from, to) = (range.from.to_string(), range.to.to_string());
    let export = ["export", r#"{job="node"}"#, "--from", &from, "--to", &to];
    let (text, file) = (source.run(&export)?, target.directory().join("export.csv"));
    fs::write(&file, &text)?;
    // The second time must change nothing.
    for _ in 0..2 {
        target.run(&["import", &file.to_string_lossy()])?;
        let found = read(&target.client()?, &Selection::new(Selector::default(), range))?;
        let found = found.into_iter().filter(|one| one.key.attribute.view().label("job") == "node");
        Difference::between(&sent, found.collect(), 0.0).require_none()?;
    }
    assert!(target.run(&export)? == text, "the two exports differ");
    Ok(())
}
