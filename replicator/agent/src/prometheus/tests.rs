//! Loading. The tests with real processes compare relabelling with Prometheus's own.

use std::fs;

use super::*;

fn load(yaml: &str) -> Result<Loaded> {
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("p.yml"), yaml)?;
    Configuration::new(directory.path().join("p.yml")).load()
}

#[test]
fn what_is_not_supported_is_named_and_the_rest_loads() {
    let loaded = load(
        "global: {scrape_interval: 15s, evaluation_interval: 15s}
alerting: {alertmanagers: [{static_configs: [{targets: null}]}]}
rule_files:
scrape_configs:
- job_name: a
  tls_config: {insecure_skip_verify: yes}
  consul_sd_configs: [{server: x}]
  static_configs: [{targets: ['db:1', 'http://u:secret@db/'], labels: {v: 1.10, e: }}]",
    )
    .unwrap();
    let named: Vec<_> = loaded.unsupported.iter().map(|n| n.rsplit_once(": ").unwrap().0).collect();
    let expected = [
        "alerting",
        "global.evaluation_interval",
        "job \"a\": consul_sd_configs",
        "job \"a\": tls_config.insecure_skip_verify",
        "rule_files",
        "scrape_interval 15s",
    ];
    assert_eq!(named, expected);
    let fault = r#"job "a": target "db/": its address is not HOST or HOST:PORT"#;
    assert_eq!(Vec::from_iter(loaded.faults), [fault]);
    assert_eq!(loaded.jobs[0].drafts[0].url.as_str(), "http://db:1/metrics");
    assert_eq!(
        loaded.jobs[0].drafts[0].labels,
        [("job".into(), "a".into()), ("v".into(), "1.10".into())]
    );
    assert!(load("").is_err());
    assert!(load("# nothing yet\n").unwrap().jobs.is_empty());
}

#[test]
fn mistakes_are_placed_and_secrets_are_not_quoted() {
    for (job, complaint) in [
        ("metric_path: /x", r#"job "a": metric_path is unknown"#),
        ("relabel_configs: [{regexp: x}]", "relabel_configs.0.regexp is unknown"),
        ("relabel_configs: [{action: keep, regex: (}]", "relabel_configs, rule 1"),
        ("metric_relabel_configs: [{action: hashmod}]", "needs a modulus"),
        ("relabel_configs: [{regex: a}]", "needs a target_label"),
        ("scrape_interval: 15", "scrape_interval"),
        ("bearer_token: secret: x", "line 3"),
        ("\n- job_name: a", "is there twice"),
    ] {
        let error = load(&format!("scrape_configs:\n- job_name: a\n  {job}")).err().expect(job);
        let error = format!("{error:#}");
        assert!(error.contains(complaint) && !error.contains("secret"), "{job}: {error}");
    }
}

#[test]
fn rules_cannot_grow_labels_without_end() {
    let double = "{source_labels: [job, job], target_label: job},".repeat(60);
    let job = format!("job_name: a, static_configs: [targets: [b]], relabel_configs: [{double}]");
    let loaded = load(&format!("scrape_configs: [{{{job}}}]")).unwrap();
    assert!(
        loaded.jobs[0].drafts.is_empty() && loaded.faults.first().unwrap().contains("too long")
    );
}

#[test]
fn files_of_targets_are_followed_and_a_broken_one_keeps_its_targets() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(directory.path().join(name), text).unwrap();
    write("p.yml", "scrape_configs: [{job_name: a, file_sd_configs: [files: ['t*']]}]");
    let mut configuration = Configuration::new(directory.path().join("p.yml"));
    assert!(configuration.load().unwrap().jobs[0].drafts.is_empty());
    let mut check = |addresses: &[&str], faults| {
        assert!(configuration.has_changed());
        let loaded = configuration.load().unwrap();
        assert_eq!(
            loaded.jobs[0].drafts.iter().map(|draft| &draft.address).collect::<Vec<_>>(),
            addresses
        );
        assert_eq!((loaded.faults.len(), configuration.has_changed()), (faults, false));
    };
    write("t1.json", "[\n\t{\n\t\t\"targets\": [\"a:1\"]\n\t}\n]");
    check(&["a:1"], 0);
    write("t2.yml", "- targets: [b:1]");
    write("t1.json", r#"[{"targ"#);
    check(&["a:1", "b:1"], 1);
    fs::remove_file(directory.path().join("t1.json")).unwrap();
    check(&["b:1"], 0);
}
