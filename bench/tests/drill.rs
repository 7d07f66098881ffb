//! A short fault drill, with every kind of fault that this machine allows.

use std::process::Command;

use anyhow::Result;
use twinmon_bench::harness::{output, program};

#[test]
fn a_short_drill_finds_no_gap_and_no_loss() -> Result<()> {
    let mut drill = Command::new(program("twinmon-bench")?);
    let report = output(drill.args(["drill", "--faults", "12"]))?;
    print!("{report}");
    for kind in ["Restart", "Kill", "Freeze", "Wipe", "Flip"] {
        assert!(report.contains(kind), "{report}");
    }
    assert!(report.contains("Partition:") != report.contains("Partitions are skipped"), "{report}");
    Ok(())
}
