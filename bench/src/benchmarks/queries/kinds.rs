//! The queries that are timed.

use twinmon_model::{DAY_MINUTES, Minute, TimeRange};

use crate::answers::{Answer, Request};

/// One kind of query.
pub(super) struct Kind {
    pub name: &'static str,
    form: Form,
    text: &'static str,
}

#[derive(Clone, Copy)]
enum Form {
    Instant,
    /// Its length and its step, in minutes.
    Range(u32, u32),
    /// A path, asked about the last hour.
    LookUp(&'static str),
}

const NOW: Form = Form::Instant;
const HOUR: Form = Form::Range(60, 1);
const TWO_DAYS: Form = Form::Range(2 * DAY_MINUTES, 5);
const MONTH: Form = Form::Range(30 * DAY_MINUTES, 60);

const fn kind(name: &'static str, form: Form, text: &'static str) -> Kind {
    Kind { name, form, text }
}

/// `$one` selects one server and `$veterans` those with a long past. `$received` is a counter.
pub(super) const KINDS: &[Kind] = &[
    kind("one series, now", NOW, "node_load1{$one}"),
    kind("one series, hour", HOUR, "node_load1{$one}"),
    kind("one series, two days", TWO_DAYS, "rate($received{$one}[$5m])"),
    kind("one series, 30 days", MONTH, "avg_over_time(node_load1{$one}[1h])"),
    kind("one server, all series, now", NOW, "{$one}"),
    kind("one server, CPUs, hour", HOUR, "rate(node_cpu_seconds_total{$one}[$5m])"),
    kind(
        "one server, CPU modes, two days",
        TWO_DAYS,
        "sum by (mode) (rate(node_cpu_seconds_total{$one}[$5m]))",
    ),
    kind("fleet, every value, now", NOW, "node_load1"),
    kind("fleet, threshold, now", NOW, "node_load1 > 22.005"),
    kind("fleet, topk, now", NOW, "topk(10, node_memory_MemAvailable_bytes)"),
    kind("fleet, topk of rates, hour", HOUR, "topk(5, rate($received{}[$5m]))"),
    kind("fleet, sum(rate), now", NOW, "sum(rate(node_cpu_seconds_total[$5m]))"),
    kind("fleet, sum(rate), hour", HOUR, "sum by (mode) (rate(node_cpu_seconds_total[$5m]))"),
    kind("fleet, sum(rate), two days", TWO_DAYS, "sum(rate($received{}[$5m]))"),
    kind("fleet, quantile, hour", HOUR, "quantile(0.99, node_load1)"),
    kind("fleet, quantile over time, now", NOW, "max(quantile_over_time(0.9, node_load1[1h]))"),
    kind("fleet, join, now", NOW, "node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes"),
    kind(
        "fleet, join, hour",
        HOUR,
        "avg(node_filesystem_avail_bytes / node_filesystem_size_bytes)",
    ),
    kind("regex on servers, hour", HOUR, r#"avg(node_load1{instance=~"(db|cache)-.*7\\..+"})"#),
    kind(
        "regex on names, now",
        NOW,
        r#"count by (job) ({__name__=~"node_(memory|filesystem)_.+_bytes"})"#,
    ),
    kind("100 servers, sum(rate), 30 days", MONTH, "sum(rate($received{$veterans}[$1h]))"),
    kind("100 servers, maximum, 30 days", MONTH, "max(max_over_time(node_load1{$veterans}[1h]))"),
    kind("look-up, label names", Form::LookUp("labels"), ""),
    kind("look-up, metric names", Form::LookUp("label/__name__/values"), ""),
    kind("look-up, servers of a metric", Form::LookUp("label/instance/values"), "node_load1"),
    kind("look-up, series of a server", Form::LookUp("series"), "{$one}"),
];

/// How a system reads the range of `rate`.
#[derive(Clone, Copy)]
pub(super) enum Dialect {
    Prometheus,
    /// It starts from the sample before the range, so a minute less covers the same samples.
    Victoria,
}

impl Kind {
    /// The part of `answer` on which the systems must agree.
    pub fn comparable(&self, answer: Answer) -> Answer {
        match self.text {
            text if text.starts_with("topk") => answer.without_labels(),
            text if text.contains("_over_time") => answer.without_names(),
            _ => answer,
        }
    }

    /// The request for the time up to `end`.
    pub fn request(&self, dialect: Dialect, end: Minute) -> Request {
        let [five_minutes, hour] = match dialect {
            Dialect::Prometheus => ["5m", "60m"],
            Dialect::Victoria => ["4m", "59m"],
        };
        let text = (self.text.replace("$5m", five_minutes).replace("$1h", hour))
            .replace("$received{", r#"node_network_receive_bytes_total{device="eth0","#)
            .replace("$one", r#"instance="web-000000.example.net:9100""#)
            .replace("$veterans", r#"instance=~"[a-z]+-0000.+""#);
        let last = |minutes: u32| TimeRange::new(Minute(end.0 - minutes).start(), end.start());
        match self.form {
            Form::Instant => Request::instant(&text, end.start()),
            Form::Range(minutes, step) => Request::range(&text, last(minutes), step),
            Form::LookUp(path) => Request::look_up(path, &text, last(60)),
        }
    }
}
