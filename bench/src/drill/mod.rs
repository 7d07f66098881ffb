//! Fault drills: a pair of real processes under load, with every read judged by the ledger.

mod faults;
mod network;
mod traffic;

use std::{
    collections::BTreeMap,
    os::unix::process::CommandExt,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

use self::{
    faults::{Fault, Twins},
    network::Network,
    traffic::Traffic,
};
use crate::{
    harness::scratch,
    ledger::{Counts, Ledger},
};

const STORY_LINES_SHOWN: usize = 12;

/// Puts random faults to a pair under load, and fails on a gap, a wrong sample or a lost one
#[derive(Debug, clap::Args)]
pub struct Args {
    /// How many faults
    #[arg(long, default_value_t = 60)]
    faults: usize,
    /// Only these kinds [default: all]
    #[arg(long, value_delimiter = ',', value_name = "KIND")]
    kinds: Vec<Fault>,
    /// The drill has moved into a network namespace of its own
    #[arg(long, hide = true)]
    isolated: bool,
}

/// Runs the drill and prints its totals. For partitions it first replaces this process with one in
/// a new network namespace.
pub fn run(args: &Args, seed: u64) -> Result<()> {
    let mut kinds =
        if args.kinds.is_empty() { Fault::value_variants() } else { &args.kinds }.to_vec();
    if kinds.contains(&Fault::Partition) && !args.isolated {
        let Err(error) = network::probe() else {
            let mut again = network::isolated();
            again.arg(std::env::current_exe()?).args(std::env::args_os().skip(1));
            return Err(again.arg("--isolated").exec()).context("cannot run unshare");
        };
        println!("Partitions are skipped: this machine does not allow them ({error:#}).");
        kinds.retain(|&kind| kind != Fault::Partition);
        ensure!(!kinds.is_empty(), "no other kind of fault was asked for");
    }
    // Shuffled and not drawn, so that a short drill has every kind too.
    let mut faults: Vec<_> = kinds.into_iter().cycle().take(args.faults).collect();
    let mut random = StdRng::seed_from_u64(seed);
    faults.shuffle(&mut random);
    let (directory, began) = (scratch()?, Instant::now());
    let network = args.isolated.then(Network::build).transpose()?;
    let (counts, [write, read]) = match drill(directory.path(), network, &faults, random, seed) {
        Ok(totals) => totals,
        Err(error) => {
            let kept = directory.keep();
            return Err(
                error.context(format!("seed {seed}; logs and data are in {}", kept.display()))
            );
        }
    };
    let mut by_kind = BTreeMap::new();
    faults.iter().for_each(|fault| *by_kind.entry(fault).or_insert(0) += 1);
    let Counts { acknowledged, failed_writes, reads, failed_reads, lone_samples_read } = counts;
    println!(
        "{} faults in {:.0?} with the seed {seed}: {by_kind:?}\n\
         {acknowledged} samples acknowledged, and all on both twins; {failed_writes} writes \
         failed, and the longest took {write:.1?}\n\
         {reads} reads with no gap, showing {lone_samples_read} samples known to be on one twin only; \
         {failed_reads} failed with neither twin well, and the longest took {read:.1?}",
        faults.len(),
        began.elapsed(),
    );
    Ok(())
}

fn drill(
    folder: &Path,
    network: Option<Network>,
    faults: &[Fault],
    random: StdRng,
    seed: u64,
) -> Result<(Counts, [Duration; 2])> {
    let ledger = Arc::new(Ledger::default());
    let mut twins = Twins::start(folder, network, &ledger, random)?;
    let mut traffic = Traffic::start(folder, &ledger, seed)?;
    for (done, &fault) in faults.iter().enumerate() {
        let suffered = twins.suffer(fault);
        traffic.check().and(suffered).with_context(|| {
            let story = &twins.story[twins.story.len().saturating_sub(STORY_LINES_SHOWN)..];
            format!("at fault {}, after:\n{}", done + 1, story.join("\n"))
        })?;
        if (done + 1).is_multiple_of(25) {
            eprintln!("{} of {} faults", done + 1, faults.len());
        }
    }
    let longest = traffic.stop()?;
    twins.converge()?;
    let counts = ledger.counts();
    ensure!(counts.acknowledged > 0 && counts.reads > 0, "there was no load: {counts:?}");
    Ok((counts, longest))
}
