//! One file to import: its packing and its format.

use std::{
    fs::File,
    io::{self, Cursor, Read, Seek},
    num::NonZeroUsize,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use twinmon_formats::{
    CsvOptions, CsvReader, Dialect, GraphiteReader, InfluxReader, Packing, Precision, Reader,
    TextReader, is_graphite, is_line_protocol, is_prometheus_text,
};

/// How much of a file is looked at to tell its format.
const HEAD_BYTES: u64 = 1 << 20;

/// What a file holds.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Csv,
    Prometheus,
    Openmetrics,
    #[value(alias = "line-protocol")]
    Influx,
    Graphite,
}

/// What the command line says about the files.
pub struct Reading {
    pub format: Option<Format>,
    pub csv: CsvOptions,
    pub precision: Option<Precision>,
    pub server_part: Option<NonZeroUsize>,
}

pub struct Source {
    path: PathBuf,
    /// Held only for what cannot be opened again, so that any number of files can be imported.
    copy: Option<File>,
    /// Unknown for a pipe.
    pub size_bytes: Option<u64>,
}

impl Source {
    /// With `read_twice`, a pipe is first copied to a temporary file.
    pub fn new(path: &Path, read_twice: bool) -> anyhow::Result<Self> {
        let mut source = Self { path: path.to_owned(), copy: None, size_bytes: None };
        let unreadable = format!("cannot read {}", source.name());
        if !source.is_stdin() {
            let metadata = path.metadata().context(unreadable.clone())?;
            ensure!(!metadata.is_dir(), "{unreadable}: it is a directory");
            source.size_bytes = metadata.is_file().then_some(metadata.len());
        }
        if read_twice && source.size_bytes.is_none() {
            let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
            let copied = source.open().and_then(|mut pipe| io::copy(&mut pipe, &mut copy));
            source.size_bytes = Some(copied.context(unreadable)?);
            source.copy = Some(copy);
        }
        Ok(source)
    }

    fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    pub fn name(&self) -> String {
        if self.is_stdin() { "standard input".to_owned() } else { self.path.display().to_string() }
    }

    fn open(&self) -> io::Result<File> {
        match self.copy.as_ref() {
            Some(mut copy) => copy.rewind().and_then(|()| copy.try_clone()),
            None if self.is_stdin() => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            None => File::open(&self.path),
        }
    }

    /// A reader from the start, which moves `progress` on by the bytes that it takes.
    pub fn reader(&self, reading: &Reading, progress: &ProgressBar) -> io::Result<Box<dyn Reader>> {
        let mut input = Peeked::new(Box::new(progress.wrap_read(self.open()?)), 2);
        if Packing::is_gzip(input.head()) {
            input = Peeked::new(Box::new(MultiGzDecoder::new(input)), 0);
        }
        let input = Peeked::new(Box::new(input), HEAD_BYTES);
        let Reading { format, ref csv, precision, server_part } = *reading;
        let dialect = Dialect::of("", input.head());
        let format = format.or_else(|| self.format_by_name());
        Ok(match format.unwrap_or_else(|| format_by_content(input.head())) {
            Format::Csv => Box::new(CsvReader::new(input, csv.clone())),
            Format::Prometheus => Box::new(TextReader::new(input, dialect)),
            Format::Openmetrics => Box::new(TextReader::new(input, Dialect::OpenMetrics)),
            Format::Influx => Box::new(InfluxReader::new(input, precision)),
            Format::Graphite => Box::new(GraphiteReader::new(input, server_part)),
        })
    }

    fn format_by_name(&self) -> Option<Format> {
        let name = self.path.file_name()?.to_string_lossy().to_lowercase();
        match name.trim_end_matches(".gz").rsplit_once('.')?.1 {
            "csv" | "tsv" => Some(Format::Csv),
            "prom" => Some(Format::Prometheus),
            "om" => Some(Format::Openmetrics),
            "lp" | "influx" => Some(Format::Influx),
            "graphite" => Some(Format::Graphite),
            _ => None,
        }
    }
}

fn format_by_content(head: &[u8]) -> Format {
    let is_described = [&b"# TYPE "[..], b"# HELP "].iter().any(|word| head.starts_with(word));
    match head {
        _ if is_line_protocol(head) => Format::Influx,
        _ if !is_described && is_graphite(head) => Format::Graphite,
        _ if is_prometheus_text(head) => Format::Prometheus,
        _ => Format::Csv,
    }
}

/// An input whose start has been read ahead. A fault met there comes after the good bytes.
struct Peeked {
    head: Cursor<Vec<u8>>,
    fault: Option<io::Error>,
    rest: Box<dyn Read>,
}

impl Peeked {
    fn new(mut rest: Box<dyn Read>, head_bytes: u64) -> Self {
        let mut head = Vec::new();
        let fault = rest.by_ref().take(head_bytes).read_to_end(&mut head).err();
        Self { head: Cursor::new(head), fault, rest }
    }

    fn head(&self) -> &[u8] {
        self.head.get_ref()
    }
}

impl Read for Peeked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.head.read(buffer)? {
            0 => self.fault.take().map_or_else(|| self.rest.read(buffer), Err),
            read => Ok(read),
        }
    }
}
