//! Runs a folder of scripts in Prometheus's `promqltest` format against the query engine.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use twinmon_query::script::{self, Outcome};

/// Checks PromQL against a folder of promqltest scripts, such as Prometheus's own
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Holds the *.test files
    folder: PathBuf,
}

/// Prints each case that did not simply pass, and then the counts. Fails if any case did.
pub fn run(Args { folder }: &Args) -> Result<()> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "test"));
    paths.sort();
    ensure!(!paths.is_empty(), "{} holds no *.test file", folder.display());

    let (mut passed, mut differing, mut failed, mut skipped) = (0, 0, 0, 0);
    for path in paths {
        let name = path.display();
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {name}"))?;
        for case in script::run(&text).map_err(|cause| anyhow!("{name}: {cause}"))? {
            let (count, verdict, reason) = match &case.outcome {
                Outcome::Passed => {
                    passed += 1;
                    continue;
                }
                Outcome::PassedWithoutWidening => {
                    (&mut differing, "differs", "it passes only if short ranges are not widened")
                }
                Outcome::Failed(cause) => (&mut failed, "FAILED", cause.as_str()),
                Outcome::Skipped(reason) => (&mut skipped, "skipped", reason.as_str()),
            };
            *count += 1;
            println!("{verdict} {name}:{} {}: {reason}", case.line, case.expression);
        }
    }
    println!("{passed} passed, {failed} failed, {skipped} skipped, {differing} differ on purpose");
    ensure!(failed == 0, "{failed} cases failed");
    Ok(())
}
