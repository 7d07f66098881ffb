//! `twinmon-agent add` and `twinmon-agent set`.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, anyhow, ensure};
use twinmon_counters::{
    Error, Socket,
    frame::{Change, FrameWriter, Origin},
};
use twinmon_formats::parse_counter_name;
use twinmon_model::{Clock, Minute, SystemClock};

/// How long an agent that went away in mid-sentence has to come back.
const RESTART_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Adds to this minute's total of a counter, through the agent on this machine
    Add(Operands),
    /// Sets a gauge, through the agent on this machine
    Set(Operands),
}

#[derive(clap::Args)]
pub struct Operands {
    /// As in backups, or 'backups{disk="sda"}'
    name: String,
    /// A number
    #[arg(allow_hyphen_values = true)]
    value: f64,
}

impl Command {
    /// Returns once the agent at `socket` has the change in its journal.
    pub fn run(&self, socket: &Socket) -> Result<()> {
        let (name, change) = match self {
            Self::Add(Operands { name, value }) => {
                ensure!(value.is_finite(), "{value} cannot be added: it would spoil the total");
                (name, Change::Add(*value))
            }
            Self::Set(Operands { name, value }) => (name, Change::Set(*value)),
        };
        let attribute = parse_counter_name(name.trim()).map_err(|cause| {
            anyhow!(
                "bad name {name:?}: {cause}; write name, or 'name{{label=\"value\"}}' in quotes"
            )
        })?;
        let mut frame = FrameWriter::new(Minute(0), Origin::random());
        frame.line(&attribute.view().to_string(), [change]);
        let frame = frame.finish();
        let doubt = match socket.send(&frame) {
            Err(doubt @ Error::Unconfirmed(..)) => doubt,
            outcome => return Ok(outcome?),
        };
        let deadline = SystemClock.uptime() + RESTART_PATIENCE;
        while SystemClock.uptime() < deadline {
            sleep(RETRY_PAUSE);
            match socket.send(&frame) {
                Err(Error::Unconfirmed(..) | Error::NoAgent(..)) => {}
                outcome => return Ok(outcome?),
            }
        }
        Err(doubt.into())
    }
}
