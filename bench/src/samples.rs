//! Imports a folder of real collectors' output, and checks each count against a plainer reading.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

use crate::harness::{program, scratch};

const FORMATS: [&str; 4] = ["prometheus", "openmetrics", "influx", "graphite"];

/// Checks that `twinmon import` finds every sample in files of outside formats
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Holds any of the folders prometheus, openmetrics, influx and graphite
    folder: PathBuf,
}

/// Prints a line for each file. Fails if any count differs.
pub fn run(Args { folder }: &Args) -> Result<()> {
    let (scratch, mut files, mut wrong) = (scratch()?, 0, 0);
    for format in FORMATS.into_iter().filter(|format| folder.join(format).is_dir()) {
        let paths = fs::read_dir(folder.join(format))?.map(|entry| Ok(entry?.path()));
        let mut paths = paths.collect::<Result<Vec<_>>>()?;
        paths.sort();
        for path in paths {
            let text = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
            // Graphite fixtures hold a placeholder for the time.
            let text = text.replace(" NOW\n", " 1700000000\n");
            // Without its name, so that the format has to be told from the content.
            let copy = scratch.path().join("file");
            fs::write(&copy, &text)?;
            let mut command = Command::new(program("twinmon")?);
            let said = command.args(["import", "--dry-run"]).arg(copy).output()?.stdout;
            let said = String::from_utf8(said)?.split_whitespace().collect::<Vec<_>>().join(" ");
            let (samples, refused) = count(format, &text);
            let expected = format!("{samples} samples readable (dry run), {refused} refused");
            let verdict = if said.starts_with(&expected) { "ok" } else { "WRONG" };
            println!("{verdict} {}: expected {samples} and {refused}; {said}", path.display());
            (files, wrong) = (files + 1, wrong + usize::from(verdict != "ok"));
        }
    }
    ensure!(files > 0, "{} holds no folder named one of {FORMATS:?}", folder.display());
    ensure!(wrong == 0, "{wrong} of {files} files were misread");
    Ok(())
}

/// The samples of `text`, and what cannot be stored, counted without twinmon's parsers.
fn count(format: &str, text: &str) -> (usize, usize) {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let counts = lines.map(|line| match format {
        "influx" => {
            let line = line.replace("\\ ", "").replace("\\=", "").replace("\\\"", "");
            let fields = line.split_once(' ').unwrap_or_default().1;
            let strings = fields.matches('"').count() / 2;
            let outside = fields.split('"').step_by(2);
            (outside.map(|part| part.matches('=').count()).sum::<usize>() - strings, strings)
        }
        "graphite" => {
            let numbers: Vec<_> = line.split_whitespace().skip(1).map(str::parse::<f64>).collect();
            let is_good = matches!(numbers[..], [Ok(_)] | [Ok(_), Ok(_)]);
            (is_good.into(), (!is_good).into())
        }
        _ => (1, line.contains(" # {").into()),
    });
    counts.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
}
