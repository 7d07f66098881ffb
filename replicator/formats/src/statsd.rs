//! StatsD and DogStatsD. Their lines are changes, not samples, so they do not fill an intake: the
//! agent sums them first.

use std::{borrow::Cow, str::FromStr};

use twinmon_model::{
    Attribute, AttributeRef, LABELS_MAX, Minute, NAME_LABEL, NameError, Refusals, Timestamp,
};

use crate::{
    lines::excerpt,
    notation::{self, Flaw},
    value::parse_float,
};

/// What one value of a line says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StatsdValue<'a> {
    /// Add this to a counter. The sample rate is accounted for.
    Count(f64),
    /// Set a gauge.
    Gauge(f64),
    /// Add this to a gauge.
    GaugeChange(f64),
    /// A value of a timer, histogram or distribution, and how many it stands for.
    Timing(f64, f64),
    /// A member of a set.
    Member(&'a str),
}

/// What `-5|g` means: StatsD subtracts 5, and DogStatsD sets the gauge to -5.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SignedGauges {
    /// A value on a line with any of DogStatsD's own fields, and otherwise a change.
    #[default]
    ByLine,
    /// Always a change.
    Relative,
    /// Always a value.
    Absolute,
}

impl FromStr for SignedGauges {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word {
            "by-line" => Ok(Self::ByLine),
            "relative" => Ok(Self::Relative),
            "absolute" => Ok(Self::Absolute),
            _ => Err("write by-line, relative or absolute"),
        }
    }
}

/// Reads datagrams. Its buffer is reused from line to line.
#[derive(Debug, Default)]
pub struct StatsdReader {
    gauges: SignedGauges,
    encoded: Vec<u8>,
}

/// What follows a line's type.
struct Fields<'a> {
    weight: f64,
    tags: &'a str,
    is_dogstatsd: bool,
}

impl StatsdReader {
    /// A reader that takes signed gauges as `gauges` says.
    pub fn new(gauges: SignedGauges) -> Self {
        Self { gauges, encoded: Vec::new() }
    }

    /// Hands each value of `datagram`, which arrived in `minute`, to `take`. A bad line gives no
    /// value at all, is noted in `refused`, and costs no other line.
    pub fn read(
        &mut self,
        datagram: &[u8],
        minute: Minute,
        refused: &mut Refusals,
        mut take: impl FnMut(AttributeRef<'_>, StatsdValue<'_>),
    ) {
        let mut values = Vec::new();
        let lines = datagram.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        for line in lines.filter(|line| !line.is_empty()) {
            values.clear();
            match self.line(line, minute, &mut values) {
                Ok(attribute) => values.iter().for_each(|&value| take(attribute, value)),
                Err(flaw) => refused.add(flaw.reason(), 1, || format!("{}: {flaw}", excerpt(line))),
            }
        }
    }

    fn line<'a>(
        &mut self,
        line: &'a [u8],
        minute: Minute,
        values: &mut Vec<StatsdValue<'a>>,
    ) -> Result<AttributeRef<'_>, Flaw> {
        let line = str::from_utf8(line).map_err(|_| NameError::NotUtf8)?;
        if line.starts_with("_e{") || line.starts_with("_sc|") {
            return Err(Flaw::Malformed("events and service checks are not stored"));
        }
        let shape = || Flaw::Malformed("expected name:value|type");
        let (name, mut rest) = line.split_once(':').ok_or_else(shape)?;
        loop {
            let (numbers, tail) = rest.split_once('|').ok_or_else(shape)?;
            // StatsD joins several changes to one name by colons: `a:1|c|@0.5:2|ms`.
            let (tail, more) = match tail.split_once(':') {
                Some((head, more)) if head.split('|').skip(1).all(|f| f.starts_with('@')) => {
                    (head, Some(more))
                }
                _ => (tail, None),
            };
            let (kind, fields) = tail.split_once('|').unwrap_or((tail, ""));
            let fields = Fields::parse(fields, minute)?;
            match kind {
                "s" => values.push(StatsdValue::Member(numbers)),
                _ => {
                    for number in numbers.split(':') {
                        values.push(self.value(kind, number, &fields)?);
                    }
                }
            }
            match more {
                Some(more) => rest = more,
                None => return self.attribute(name, fields.tags),
            }
        }
    }

    fn value(&self, kind: &str, text: &str, fields: &Fields) -> Result<StatsdValue<'static>, Flaw> {
        let number = parse_float(text.trim().as_bytes())
            .filter(|number| (number * fields.weight).is_finite())
            .ok_or(Flaw::Malformed("the value is not a finite number"))?;
        let is_change = match (text.trim().as_bytes().first(), self.gauges) {
            (_, SignedGauges::Absolute) => false,
            (Some(b'-'), SignedGauges::ByLine) => !fields.is_dogstatsd,
            (first, _) => matches!(first, Some(b'+' | b'-')),
        };
        match kind {
            "c" => Ok(StatsdValue::Count(number * fields.weight)),
            "g" if is_change => Ok(StatsdValue::GaugeChange(number)),
            "g" => Ok(StatsdValue::Gauge(number)),
            "ms" | "h" | "d" => Ok(StatsdValue::Timing(number, fields.weight)),
            _ => Err(Flaw::Malformed("the type is none of c, g, ms, h, d and s")),
        }
    }

    /// `name` may carry tags as Telegraf takes them (`a,k=v`) or as Graphite does (`a;k=v`).
    fn attribute(&mut self, name: &str, tags: &str) -> Result<AttributeRef<'_>, Flaw> {
        let (name, inline) = match name.split_once([',', ';']) {
            Some((name, inline)) if inline.contains('=') => (name, inline),
            _ => (name, ""),
        };
        let inline = inline.split([',', ';']).map(|tag| (tag, '='));
        let all = inline.chain(tags.split(',').map(|tag| (tag, ':')));
        let mut labels: Vec<_> = (all.filter(|(tag, _)| !tag.is_empty()).take(LABELS_MAX + 1))
            .map(|(tag, mark)| tag.split_once(mark).unwrap_or((tag, "true")))
            .collect();
        if labels.len() > LABELS_MAX {
            return Err(NameError::TooManyLabels.into());
        }
        labels.sort_unstable();
        labels.dedup();
        // DogStatsD lets a tag have several values.
        let join = |same: &[(&str, &str)]| -> String {
            same.iter().map(|(_, value)| *value).collect::<Vec<_>>().join(",")
        };
        let joined: Vec<(&str, Cow<'_, str>)> = (labels.chunk_by(|one, other| one.0 == other.0))
            .map(|same| match same {
                [(label, value)] => (exported(label), Cow::Borrowed(*value)),
                _ => (exported(same[0].0), Cow::Owned(join(same))),
            })
            .collect();
        let mut labels: Vec<_> = joined.iter().map(|(label, value)| (*label, &**value)).collect();
        Ok(AttributeRef::encode(name, &mut labels, &mut self.encoded)?)
    }
}

impl<'a> Fields<'a> {
    fn parse(text: &'a str, minute: Minute) -> Result<Self, Flaw> {
        let mut fields = Self { weight: 1.0, tags: "", is_dogstatsd: false };
        for field in text.split('|').filter(|field| !field.is_empty()) {
            fields.is_dogstatsd |= !field.starts_with('@');
            if let Some(rate) = field.strip_prefix('@') {
                let rate = parse_float(rate.as_bytes()).filter(|rate| *rate > 0.0 && *rate <= 1.0);
                fields.weight = 1.0 / rate.ok_or(Flaw::Malformed("the rate is not in (0, 1]"))?;
            } else if let Some(tags) = field.strip_prefix('#').filter(|_| fields.tags.is_empty()) {
                fields.tags = tags;
            } else if let Some(seconds) = field.strip_prefix('T') {
                let time = seconds.parse().map(|seconds: u32| Timestamp(i64::from(seconds) * 1000));
                if time.map(Timestamp::minute) != Ok(minute) {
                    return Err(Flaw::Malformed("its time is not in the current minute"));
                }
            } else if !["c:", "e:", "card:"].iter().any(|origin| field.starts_with(origin)) {
                return Err(Flaw::Malformed("a field is unknown or repeated"));
            }
        }
        Ok(fields)
    }
}

/// A counter's server is the agent's, so its own `instance` is kept as a scrape would keep it.
fn exported(label: &str) -> &str {
    if label == twinmon_model::INSTANCE_LABEL { "exported_instance" } else { label }
}

/// Reads the name of a counter, spelled `name` or `name{label="value"}`.
pub fn parse_counter_name(text: &str) -> Result<Attribute, String> {
    let name_len = text.split('{').next().unwrap_or(text).trim_end().len();
    let labels = notation::labels(text.as_bytes(), name_len).map_err(|flaw| flaw.to_string())?;
    let (names, others): (Vec<_>, Vec<_>) =
        labels.iter().partition(|(label, _)| label == NAME_LABEL);
    let [(_, name)] = names[..] else { return Err("it needs exactly one metric name".into()) };
    let others = others.iter().map(|(label, value)| (exported(label), &**value));
    Attribute::new(name, others).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn read(gauges: SignedGauges, datagram: &[u8]) -> (Vec<String>, u64) {
        let (mut values, mut refused) = (Vec::new(), Refusals::default());
        StatsdReader::new(gauges).read(datagram, Minute(2), &mut refused, |attribute, value| {
            // The agent's journal relies on this.
            let spelled = attribute.to_string();
            assert!(!spelled.contains('\n'));
            assert_eq!(parse_counter_name(&spelled).unwrap().view(), attribute);
            values.push(format!("{spelled} {value:?}"));
        });
        (values, refused.total())
    }

    #[test]
    fn lines_mean_what_their_senders_mean() {
        for (line, meaning) in [
            ("a:1|c\r\n\nb:-2|c|@0.25", "a Count(1.0); b Count(-8.0)"),
            ("a:5|g\na:+1|g\na:-2|g", "a Gauge(5.0); a GaugeChange(1.0); a GaugeChange(-2.0)"),
            ("a:-2|g|@0.5|#k:v", r#"a{k="v"} Gauge(-2.0)"#),
            ("a:1:2|d|@0.5|c:in-4|e:x|card:low", "a Timing(1.0, 2.0); a Timing(2.0, 2.0)"),
            ("a:1|c|@0.5:2|ms", "a Count(2.0); a Timing(2.0, 1.0)"),
            ("a:fe80::1|s", r#"a Member("fe80::1")"#),
            ("a:1|c|#u:http://x,on,r:b,r:a", r#"a{on="true",r="a,b",u="http://x"} Count(1.0)"#),
            ("a,k=v:1|h|#instance:x", r#"a{exported_instance="x",k="v"} Timing(1.0, 1.0)"#),
            ("a;k=v:1|c|T125", r#"a{k="v"} Count(1.0)"#),
        ] {
            let (values, refused) = read(SignedGauges::ByLine, line.as_bytes());
            assert_eq!((&*values.join("; "), refused), (meaning, 0), "{line}");
        }
        assert_eq!(read(SignedGauges::Absolute, b"a:-2|g").0, ["a Gauge(-2.0)"]);
        assert_eq!(read(SignedGauges::Relative, b"a:-2|g|c:1").0, ["a GaugeChange(-2.0)"]);
    }

    #[test]
    fn a_bad_line_gives_nothing_and_costs_only_itself() {
        let lines = "a a:1 :1|c a:|c a:1:x|d a:NaN|c a:1e308|c|@0.1 a:1|q a:1|c|@0 a:1|c|@2 \
            a:1|c|T60 a:1|c|x a:1|c|#k:v|#l:w a:1|c|#:v a:1|c:2 _e{1,1}:a|b _sc|a|0";
        for line in lines.split(' ') {
            let outcome = read(SignedGauges::ByLine, format!("{line}\nb:1|c").as_bytes());
            assert_eq!(outcome, (vec!["b Count(1.0)".to_owned()], 1), "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_mangled_line_is_either_read_or_refused(
            line in "[a-c._{\"\\\\ é]{1,4}(,k=v)?:[-+]?[0-9](:[0-9])?\\|(c|g|ms|s)(\\|@0\\.5)?\
                (\\|#[a-c:,\"\\\\}=]{0,8})?",
            edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..3),
        ) {
            let mut line = line.into_bytes();
            for (at, byte) in edits.into_iter().filter(|(_, byte)| *byte != b'\n') {
                *at.get_mut(&mut line) = byte;
            }
            let (values, refused) = read(SignedGauges::ByLine, &line);
            prop_assert_eq!(refused, u64::from(values.is_empty()));
        }
    }
}
