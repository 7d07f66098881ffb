//! A network of the drill's own, which it can cut.
//!
//! The drill runs in one network namespace, with a bridge, and each twin in another. None has a
//! name, so the kernel removes them however the drill ends, and the machine's network is untouched.

use std::{
    fs,
    process::{Child, Command, Stdio},
};

use anyhow::{Result, ensure};

use crate::harness::{output, wait_for};

/// The address of the writers and readers.
pub const CLIENTS: &str = "10.74.0.1";
/// The addresses of the twins.
pub const TWINS: [&str; 2] = ["10.74.0.2", "10.74.0.3"];

/// The twins' namespaces, each kept by a process that ends with the drill.
pub struct Network([Child; 2]);

/// A command that runs its arguments in a new network namespace, as its root.
pub fn isolated() -> Command {
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.arg("--net");
    command
}

/// Whether this machine allows all that [`Network`] does.
pub fn probe() -> Result<()> {
    let script = "ip link add hub type bridge && ip link add one type veth peer name other \
                  && nsenter --version && nft 'add table ip drill; \
                  add chain ip drill input { type filter hook input priority 0; }'";
    output(isolated().args(["sh", "-c", script])).map(drop)
}

impl Network {
    /// Builds it. This process must have been started by [`isolated`].
    pub fn build() -> Result<Self> {
        let links = shell(Command::new("sh"), "ip -oneline link show up")?;
        ensure!(links.is_empty(), "this is not a new network namespace");
        let hub = format!("ip link add hub up type bridge; ip address add {CLIENTS}/24 dev hub");
        shell(Command::new("sh"), &format!("ip link set lo up; {hub}"))?;
        let keeper = || isolated().arg("cat").stdin(Stdio::piped()).spawn();
        let network = Self([keeper()?, keeper()?]);
        for (twin, keeper) in network.0.iter().map(Child::id).enumerate() {
            wait_for("a namespace", || {
                let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/net"));
                ensure!(namespace(&keeper.to_string())? != namespace("self")?, "it is not made");
                Ok(())
            })?;
            let link = format!(
                "ip link add twin{twin} up master hub type veth peer name eth0 netns {keeper}"
            );
            shell(Command::new("sh"), &link)?;
            let address = format!("ip address add {}/24 dev eth0", TWINS[twin]);
            let up = "ip link set lo up; ip link set eth0 up";
            shell(network.inside(twin, "sh"), &format!("{up}; {address}"))?;
        }
        Ok(network)
    }

    /// A command that runs `program` in the namespace of `twin`, with no process in between.
    pub fn inside(&self, twin: usize, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.0[twin].id().to_string()]).arg(program);
        command
    }

    /// Drops what `twin` gets from `others` if `inward`, and what it sends them if `outward`.
    pub fn cut(&self, twin: usize, others: &[&str], inward: bool, outward: bool) -> Result<()> {
        let mut rules = "add table ip drill".to_owned();
        for (wanted, hook, field) in [(inward, "input", "saddr"), (outward, "postrouting", "daddr")]
        {
            if wanted {
                rules += &format!(
                    "; add chain ip drill {hook} {{ type filter hook {hook} priority 0; }}\
                     ; add rule ip drill {hook} ip {field} {{ {} }} drop",
                    others.join(", ")
                );
            }
        }
        output(self.inside(twin, "nft").arg(rules)).map(drop)
    }

    /// Ends the cut at `twin`.
    pub fn mend(&self, twin: usize) -> Result<()> {
        output(self.inside(twin, "nft").arg("delete table ip drill")).map(drop)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        self.0.iter_mut().for_each(|keeper| drop(keeper.wait()));
    }
}

fn shell(mut shell: Command, script: &str) -> Result<String> {
    output(shell.args(["-e", "-c", script]))
}
