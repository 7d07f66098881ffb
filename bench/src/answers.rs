//! Requests to Prometheus's HTTP API, and the comparison of two systems' answers.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use twinmon_model::{NAME_LABEL, TimeRange, Timestamp};

use crate::harness::{block_on, http};

/// A query or a look-up.
#[derive(Clone, Debug)]
pub struct Request {
    path: String,
    parameters: Vec<(&'static str, String)>,
}

impl Request {
    /// The value of `expression` at `time`.
    pub fn instant(expression: &str, time: Timestamp) -> Self {
        let parameters = vec![("query", expression.into()), ("time", time.to_string())];
        Self { path: "query".into(), parameters }
    }

    /// The values of `expression` over `range`.
    pub fn range(expression: &str, range: TimeRange, step_minutes: u32) -> Self {
        let parameters = [("query", expression.into()), ("step", format!("{step_minutes}m"))];
        Self::over("query_range", range, parameters.into())
    }

    /// What `path`, such as `labels`, lists for `selector`, or for all series if that is empty.
    pub fn look_up(path: &str, selector: &str, range: TimeRange) -> Self {
        let selector = (!selector.is_empty()).then(|| ("match[]", selector.into()));
        Self::over(path, range, selector.into_iter().collect())
    }

    fn over(path: &str, range: TimeRange, mut parameters: Vec<(&'static str, String)>) -> Self {
        parameters.extend([("start", range.from.to_string()), ("end", range.to.to_string())]);
        Self { path: path.into(), parameters }
    }

    /// The body that the system at `base_url` answers with, and the time until its last byte.
    pub fn send(&self, base_url: &str) -> Result<(impl AsRef<[u8]> + use<>, Duration)> {
        let request = http().get(format!("{base_url}/api/v1/{}", self.path));
        let request = request.query(&self.parameters).header("Accept-Encoding", "identity");
        block_on(async {
            let start = Instant::now();
            let response = request.send().await?;
            let (status, body) = (response.status(), response.bytes().await?);
            ensure!(status.is_success(), "status {status}: {}", String::from_utf8_lossy(&body));
            Ok((body, start.elapsed()))
        })
    }

    /// The answer of the system at `base_url`.
    pub fn answer(&self, base_url: &str) -> Result<Answer> {
        Answer::parse(self.send(base_url)?.0.as_ref())
    }
}

type Labels = BTreeMap<String, String>;
/// Seconds since the Unix epoch, and a value.
type Point = (f64, f64);

/// Series with their points. A listed text is a series with that one label, and no points.
#[derive(Clone, Debug, Default)]
pub struct Answer(BTreeMap<Labels, Vec<Point>>);

impl Answer {
    fn parse(body: &[u8]) -> Result<Self> {
        let body: Value = serde_json::from_slice(body)?;
        let (data, mut all) = (&body["data"], BTreeMap::new());
        if data["resultType"] == "scalar" {
            return Ok(Self([(Labels::new(), vec![point(&data["result"])?])].into()));
        }
        for item in data.as_array().or(data["result"].as_array()).context("no result")? {
            let labels: Labels = match item.as_str() {
                Some(text) => [(text.into(), String::new())].into(),
                None => serde_json::from_value(item.get("metric").unwrap_or(item).clone())?,
            };
            let points = item["values"].as_array().into_iter().flatten().chain(item.get("value"));
            let points = points.map(point).collect::<Result<_>>()?;
            ensure!(all.insert(labels, points).is_none(), "{item} is there twice");
        }
        Ok(Self(all))
    }

    /// Whether it has neither series nor texts.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What a look-up of label names or values listed.
    pub fn texts(&self) -> impl Iterator<Item = &String> {
        self.0.keys().flat_map(Labels::keys)
    }

    /// How many points it has.
    pub fn point_count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Without the metrics' names, which VictoriaMetrics keeps through more functions.
    pub fn without_names(self) -> Self {
        let strip = |(mut labels, points): (Labels, Vec<Point>)| {
            labels.remove(NAME_LABEL);
            (labels, points)
        };
        Self(self.0.into_iter().map(strip).collect())
    }

    /// All points as one series, so that it does not matter who wins a tie in a ranking.
    pub fn without_labels(self) -> Self {
        let mut points: Vec<Point> = self.0.into_values().flatten().collect();
        points.sort_by(|one, two| one.0.total_cmp(&two.0).then(one.1.total_cmp(&two.1)));
        Self((!points.is_empty()).then(|| (Labels::new(), points)).into_iter().collect())
    }

    /// Fails with the first difference from `peer` beyond the relative error `tolerance`.
    pub fn require_same(&self, peer: &Self, tolerance: f64) -> Result<()> {
        if let Some(labels) = peer.0.keys().find(|labels| !self.0.contains_key(*labels)) {
            bail!("only the peer has {labels:?}");
        }
        for (labels, points) in &self.0 {
            let others =
                peer.0.get(labels).with_context(|| format!("only twinmon has {labels:?}"))?;
            for (&(time, value), &(other_time, other)) in points.iter().zip(others) {
                let is_close = value == other
                    || (value.is_nan() && other.is_nan())
                    || (value / other - 1.0).abs() <= tolerance;
                ensure!(
                    time == other_time && is_close,
                    "{labels:?} is {value} at {time}; the peer has {other} at {other_time}"
                );
            }
            let (count, other) = (points.len(), others.len());
            ensure!(count == other, "{labels:?} has {count} points; the peer has {other}");
        }
        Ok(())
    }
}

fn point(pair: &Value) -> Result<Point> {
    let read = || Some((pair[0].as_f64()?, pair[1].as_str()?.parse().ok()?));
    read().with_context(|| format!("{pair} is not a point"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_difference_but_rounding_is_found() {
        let answer = |label: &str, points: &str| {
            let series = format!(r#"{{"metric":{{"a":"{label}"}},"values":[{points}]}}"#);
            Answer::parse(format!(r#"{{"data":{{"result":[{series}]}}}}"#).as_bytes()).unwrap()
        };
        let own = answer("x", r#"[1,"2"],[2,"NaN"]"#);
        own.require_same(&answer("x", r#"[1,"2.0000000001"],[2,"NaN"]"#), 1e-9).unwrap();
        for other in [
            answer("y", r#"[1,"2"],[2,"NaN"]"#),
            answer("x", r#"[1,"2.1"],[2,"NaN"]"#),
            answer("x", r#"[1,"+Inf"],[2,"NaN"]"#),
            answer("x", r#"[1,"2"],[3,"NaN"]"#),
            answer("x", r#"[1,"2"]"#),
            Answer::default(),
        ] {
            assert!(own.require_same(&other, 1e-9).is_err(), "{other:?}");
            assert!(other.require_same(&own, 1e-9).is_err(), "{other:?}");
        }
    }
}
