//! An agent that reports when it is told to, and an exporter for it to read.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use twinmon_counters::SOCKET_VARIABLE;
use twinmon_model::{Clock, Minute, SystemClock, Timestamp};

use super::{Cluster, program, wait_for};

/// An agent called `web`, with the label `dc="fra"`. Its `spool`, `log` and `socket` are in its
/// cluster's directory. Dropping it is `kill -9`.
#[derive(Debug)]
pub struct Agent(Child);

impl Agent {
    /// Where it takes counters, once it has made its first report.
    pub fn socket(cluster: &Cluster) -> PathBuf {
        cluster.directory().join("socket")
    }

    /// The command that starts it on the real clock.
    pub fn command(cluster: &Cluster, access: &Path) -> Result<Command> {
        let mut command = Command::new(program("twinmon-agent")?);
        command.args(["--name", "web", "--label", "dc=fra", "--access"]).arg(access);
        command.arg("--spool").arg(cluster.directory().join("spool"));
        command.env(SOCKET_VARIABLE, Self::socket(cluster));
        Ok(command)
    }

    /// Starts it with a clock that only [`Self::report`] moves.
    pub fn start(cluster: &Cluster, access: &Path, arguments: &[&str]) -> Result<Self> {
        let log =
            File::options().create(true).append(true).open(cluster.directory().join("log"))?;
        let mut command = Self::command(cluster, access)?;
        command.arg("--times-from-input").args(arguments).stderr(log);
        Ok(Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?))
    }

    /// Returns once the report for each of `times` is in the spool.
    pub fn report(&mut self, times: &[Timestamp]) -> Result<()> {
        let mut answers = BufReader::new(self.0.stdout.as_mut().context("no output")?).lines();
        for time in times {
            writeln!(self.0.stdin.as_mut().context("no input")?, "{time}")?;
            let answer = answers.next().context("the agent has ended")??;
            ensure!(answer == time.to_string(), "the agent said {answer:?}");
        }
        Ok(())
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// SIGTERM, and requires a clean exit.
    pub fn stop(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.0), Signal::TERM)?;
        let status = wait_for("an exit", || self.0.try_wait()?.context("still running"))?;
        ensure!(status.success(), "{status}");
        Ok(())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// An instant early in each of the `count` minutes before this one.
pub fn recent_times(count: u32) -> Vec<Timestamp> {
    let now = SystemClock.now().minute().0;
    (now - count..now).map(|minute| Timestamp(Minute(minute).start().0 + 1234)).collect()
}

/// Serves what `page` makes of each request's first lines, until this process ends.
pub fn exporter(mut page: impl FnMut(&[String]) -> String + Send + 'static) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let body = page(&lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>());
            let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: text/plain";
            let reply = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            stream.write_all(reply.as_bytes()).ok();
        }
    });
    Ok(address)
}
