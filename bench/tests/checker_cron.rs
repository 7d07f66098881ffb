//! `scripts/checker-cron`, with a stand-in checker and a webhook on loopback.

#![expect(clippy::unwrap_used, reason = "helpers of tests")]

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
    thread,
};

use anyhow::ensure;
use serde_json::Value;
use tempfile::TempDir;
use twinmon_bench::harness::{scratch, wait_for};

struct Rig {
    directory: TempDir,
    hook: Arc<Mutex<Hook>>,
}

struct Hook {
    reply: (u16, &'static str),
    bodies: Vec<Value>,
}

impl Rig {
    fn new(more_settings: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hook = Arc::new(Mutex::new(Hook { reply: (200, "ok"), bodies: Vec::new() }));
        let rig = Self { directory: scratch().unwrap(), hook: hook.clone() };
        let settings = format!(
            "\u{feff}# A comment\r\nWEBHOOK = \"http://{}/hook?a[]=1\"\r\nSTATE_DIR=state\n\
             CHECKER=sh\nARGUMENTS=checker\nNAME=$(touch ran)\n\
             COMMAND=printf '%s:%s\\0' \"$TWINMON_STATUS\" \"$1\" >>sent\n{more_settings}",
            listener.local_addr().unwrap()
        );
        fs::write(rig.path("config"), settings).unwrap();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let head = (&mut stream).lines().map(Result::unwrap).take_while(|l| !l.is_empty());
                let length =
                    head.filter_map(|l| l.strip_prefix("Content-Length: ")?.parse::<usize>().ok());
                let mut body = vec![0; length.sum()];
                stream.read_exact(&mut body).unwrap();
                let mut hook = hook.lock().unwrap();
                hook.bodies.push(serde_json::from_slice(&body).unwrap());
                let (status, text) = hook.reply;
                let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}", text.len());
                write!(stream.get_mut(), "{head}\r\n\r\n{text}").unwrap();
            }
        });
        rig
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn command(&self, checker: &str) -> Command {
        fs::write(self.path("next"), checker).unwrap();
        fs::rename(self.path("next"), self.path("checker")).unwrap();
        let mut command =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/checker-cron"));
        command.args(["--config", "config"]).current_dir(&self.directory).env("no_proxy", "*");
        command
    }

    fn run(&self, checker: &str) -> i32 {
        self.command(checker).status().unwrap().code().unwrap()
    }

    /// A field of each body that the webhook got since the last call.
    fn posted(&self, pointer: &str) -> Vec<String> {
        let bodies = std::mem::take(&mut self.hook.lock().unwrap().bodies);
        bodies.iter().map(|body| body.pointer(pointer).unwrap().as_str().unwrap().into()).collect()
    }

    fn commanded(&self) -> Vec<String> {
        let sent = fs::read_to_string(self.path("sent")).unwrap_or_default();
        sent.split_terminator('\0').map(Into::into).collect()
    }
}

#[test]
fn owners_hear_once_of_each_incident_and_once_of_its_end() {
    let rig = Rig::new("");
    let (none, firing, resolved) = (&[][..], &["firing"][..], &["resolved"][..]);
    let rounds =
        [(0, none), (1, firing), (1, none), (2, none), (0, resolved), (0, none), (2, firing)];
    for (status, expected) in rounds {
        assert_eq!(rig.run(&format!("exit {status}")), status);
        assert_eq!(rig.posted("/status"), expected);
    }
    let sent = rig.commanded();
    assert_eq!(sent.len(), 3);
    for (message, end) in sent.iter().zip(["differ", "agree again", "compare the twins"]) {
        assert!(message.ends_with(end), "{message}");
    }
}

#[test]
fn what_failed_to_send_goes_later_in_order_and_only_where_it_failed() {
    let rig = Rig::new("");
    for (status, checker) in [(500, "exit 1"), (302, "exit 0")] {
        rig.hook.lock().unwrap().reply = (status, "no");
        assert_eq!(rig.run(checker), 2);
        assert_eq!(rig.posted("/status"), ["firing"]);
    }
    rig.hook.lock().unwrap().reply = (200, "ok");
    assert_eq!((rig.run("exit 0"), rig.run("exit 0")), (0, 0));
    assert_eq!(rig.posted("/status"), ["firing", "resolved"]);
    assert_eq!(rig.commanded().len(), 2);
}

#[test]
fn a_chat_services_refusal_and_a_hung_command_count_as_failures() {
    let rig = Rig::new(
        "WEBHOOK_FORMAT=wecom\nSEND_TIMEOUT=3\nCOMMAND=test -e well || sleep 60; cat >>sent",
    );
    rig.hook.lock().unwrap().reply = (200, r#"{"errcode":45009}"#);
    assert_eq!(rig.run("exit 1"), 2);
    rig.hook.lock().unwrap().reply = (200, r#"{"errcode":0}"#);
    fs::write(rig.path("well"), "").unwrap();
    assert_eq!((rig.run("exit 1"), rig.run("exit 1")), (1, 1));
    assert_eq!(rig.posted("/text/content").len(), 2);
    assert_eq!(rig.commanded()[0].lines().count(), 1);
}

#[test]
fn the_checkers_output_and_the_settings_stay_text() {
    let rig = Rig::new("");
    let awkward = "web-\"1\" \\n\t$(touch ran) `touch ran`; 'x' %s 服务器\n\n<!channel>";
    let tail = "é".repeat(1 << 20);
    let output = [awkward.as_bytes(), b"\xff\0\x1b\xf4\x90\x80\x80", tail.as_bytes()];
    fs::write(rig.path("output"), output.concat()).unwrap();
    assert_eq!(rig.run("cat output && exit 1"), 1);
    let (posted, commanded) = (&rig.posted("/text")[0], &rig.commanded()[0]);
    assert!(posted.contains(&(awkward.replace('<', "‹").replace('>', "›") + "éé")), "{posted}");
    assert!(posted.len() < 2048 && posted.starts_with("twinmon on $(touch ran), "));
    assert!(commanded.contains(awkward), "{commanded}");
    assert!(!rig.path("ran").exists());
}

#[test]
fn a_hung_checker_is_ended_and_reported() {
    let rig = Rig::new("TIMEOUT=1");
    assert_eq!(rig.run("sleep 600 & sleep 600"), 2);
    assert!(rig.posted("/text")[0].ends_with("the checker hung, and was ended after 1 s"));
    assert_eq!(rig.run("exit 0"), 0);
    assert_eq!(rig.posted("/status"), ["resolved"]);
}

#[test]
fn runs_do_not_overlap() {
    let rig = Rig::new("TIMEOUT=60");
    let slow = "touch started; until [ -e go ]; do sleep 0.05; done";
    let mut first = rig.command(slow).spawn().unwrap();
    let started = || {
        ensure!(rig.path("started").exists());
        Ok(())
    };
    wait_for("the first run", started).unwrap();
    assert_eq!(rig.run("touch second; exit 1"), 0);
    fs::write(rig.path("go"), "").unwrap();
    assert!(first.wait().unwrap().success() && !rig.path("second").exists());
}

#[test]
fn a_bad_setting_is_named() {
    for (line, complaint) in [
        ("WEBHOK=x", "config:8: unknown key WEBHOK"),
        ("touch ran", "config:8: expected KEY=value"),
        ("TIMEOUT=a[$(touch ran)]", "TIMEOUT must be"),
        ("WEBHOOK=file:///x", "WEBHOOK must be"),
        ("WEBHOOK=\nCOMMAND=", "set WEBHOOK, COMMAND or both"),
    ] {
        let rig = Rig::new(line);
        let output = rig.command("exit 0").output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && errors.contains(complaint), "{errors}");
        assert!(!rig.path("ran").exists());
    }
}
