//! A Prometheus server.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;
use twinmon_model::{Column, Sample, Selection, Series, Timestamp};

use super::{System, key_of, spell};
use crate::harness::{Process, free_address, get, http, scratch, send};

/// Prometheus with its remote write receiver on, and otherwise as it comes.
#[derive(Debug)]
pub struct Prometheus {
    process: Process,
    address: SocketAddr,
    data: PathBuf,
    _directory: TempDir,
}

impl Prometheus {
    /// Starts an empty one from `program`, with the YAML `configuration`, which may be empty.
    pub fn new(program: &Path, configuration: &str) -> Result<Self> {
        let (address, directory) = (free_address()?, scratch()?);
        let (data, file) = (directory.path().join("data"), directory.path().join("config.yml"));
        fs::write(&file, configuration)?;
        let mut command = Command::new(program);
        command.arg("--config.file").arg(file).arg("--storage.tsdb.path").arg(&data);
        command.arg(format!("--web.listen-address={address}"));
        command.arg("--web.enable-remote-write-receiver");
        let process = Process::new(command, directory.path().join("log"));
        let mut system = Self { process, address, data, _directory: directory };
        system.start()?;
        Ok(system)
    }
}

impl System for Prometheus {
    fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    fn data(&self) -> &Path {
        &self.data
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    fn start(&mut self) -> Result<()> {
        self.process.start()?;
        let url = self.url("/-/ready");
        self.process.wait_for("Prometheus", || get(&url).map(drop))
    }

    /// What it has acknowledged is readable and in its log.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// It compacts by its own schedule only.
    fn compact(&mut self) -> Result<()> {
        Ok(())
    }

    fn read(&self, selection: &Selection) -> Result<Vec<Series>> {
        let range = selection.range;
        let mut all = Vec::new();
        for selector in spell(selection) {
            // Versions 2 and 3 differ on the left end of a range, so ask for more and trim.
            let query = format!("{selector}[{}ms]", range.to.0 - range.from.0 + 1);
            let request = http().get(self.url("/api/v1/query"));
            let request = request.query(&[("query", query), ("time", range.to.to_string())]);
            let answer: Value = serde_json::from_str(&send(request)?.success()?)?;
            for series in answer["data"]["result"].as_array().context("no result")? {
                let points = series["values"].as_array().context("no values")?;
                let samples = points.iter().map(sample).collect::<Option<Vec<_>>>();
                let samples = samples.with_context(|| format!("bad samples in {series}"))?;
                // Not collected, which would keep only the last sample of each minute.
                let mut column = Column::default();
                samples
                    .into_iter()
                    .filter(|one| range.contains(one.time))
                    .for_each(|one| column.push(one));
                all.push(Series { key: key_of(&series["metric"])?, column });
            }
        }
        Ok(all)
    }
}

fn sample(point: &Value) -> Option<Sample> {
    let time = Timestamp((point[0].as_f64()? * 1000.0).round() as i64);
    Some(Sample { time, value: point[1].as_str()?.parse().ok()? })
}
