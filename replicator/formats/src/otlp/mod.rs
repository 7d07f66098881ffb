//! OpenTelemetry's metrics protocol, with the names that Prometheus gives its series.

mod attributes;
mod json;
mod names;
mod point;

use twinmon_model::{NAME_LABEL, Reason, Timestamp};

pub use self::json::otlp_from_json;
use self::{attributes::Resource, point::Point};
use crate::{
    Intake, Metadata, MetricKind, ReadError, Reader,
    intake::check_fan_out,
    lines::excerpt,
    notation::Flaw,
    protobuf::{Broken, Field, Fields, put_bytes, put_number},
};

/// Reads an `ExportMetricsServiceRequest` in protobuf.
pub struct OtlpReader<'a> {
    // What is unread of the request, and of the current message at each level below it.
    request: Fields<'a>,
    scopes: Fields<'a>,
    metrics: Fields<'a>,
    points: Fields<'a>,
    resource: Resource<'a>,
    /// The time of the resource's latest point.
    latest: Option<Timestamp>,
    metric: Metric<'a>,
    point: Point,
    spelling: Vec<u8>,
}

impl<'a> OtlpReader<'a> {
    /// A reader of `message`. For JSON, see [`otlp_from_json`].
    pub fn new(message: &'a [u8]) -> Self {
        Self {
            request: Fields(message),
            scopes: Fields(&[]),
            metrics: Fields(&[]),
            points: Fields(&[]),
            resource: Resource::default(),
            latest: None,
            metric: Metric::default(),
            point: Point::default(),
            spelling: Vec::new(),
        }
    }

    /// Reads one point, or enters one message. Returns false if the resource has no more.
    fn step(&mut self, intake: &mut Intake) -> Result<bool, Broken> {
        if let Some(point) = self.points.next_message(1)? {
            if let Err(flaw) = self.read_point(point, intake) {
                intake.refuse(flaw.reason(), 1, || format!("{}: {flaw}", self.metric.place()));
            }
        } else if let Some(metric) = self.metrics.next_message(2)? {
            (self.metric, self.points) = Metric::read(metric)?;
        } else if let Some(scope) = self.scopes.next_message(2)? {
            self.metrics = Fields(scope);
        } else if let Some(time) = self.latest.take() {
            if let Err(flaw) = self.add_target_info(time, intake) {
                intake.refuse(flaw.reason(), 1, || format!("target_info: {flaw}"));
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn enter_resource(&mut self, message: &'a [u8]) -> Result<(), Broken> {
        self.resource = Resource::read(Fields(message).next_message(1)?.unwrap_or_default())?;
        self.scopes = Fields(message);
        Ok(())
    }

    fn read_point(&mut self, message: &[u8], intake: &mut Intake) -> Result<(), Flaw> {
        let Self { resource, metric, point, spelling, .. } = self;
        if let Some((reason, cause)) = metric.refusal {
            intake.refuse(reason, 1, || format!("{}: {cause}", metric.place()));
            return Ok(());
        }
        point.read(message, metric.shape)?;
        spelling.clear();
        spelling.extend([metric.kind as u8, resource.instance.is_empty().into()]);
        for piece in [resource.job.as_bytes(), metric.name, metric.unit, &point.attributes] {
            put_bytes(1, piece, spelling);
        }
        intake.count_spelled(spelling.len());
        check_fan_out(spelling.len(), point.parts.len())?;
        // Translating names is slow, and needed only for those that the intake does not know.
        let mut translated = None;
        for &(part, value) in &point.parts {
            let labels = || {
                let (name, labels) = match &translated {
                    Some(known) => known,
                    None => translated.insert((
                        names::metric(metric.name, metric.unit, metric.kind)?,
                        attributes::labels(&point.attributes, |_| true)?,
                    )),
                };
                let mut labels = labels.clone();
                let own = [(NAME_LABEL, [name, part.suffix()].concat().into())].into_iter();
                resource.apply(&mut labels, own.chain(part.label()));
                Ok::<_, Flaw>(labels)
            };
            let key = (&spelling[..], &part.spelling()[..]);
            let series = intake.series_keyed(key, resource.instance.as_bytes(), labels)?;
            intake.push_at(series, Some(point.time), value);
        }
        if let Some((family, _)) = translated
            && !std::mem::replace(&mut metric.is_described, true)
        {
            let help = String::from_utf8_lossy(metric.description).into_owned();
            intake.describe(Metadata { family, kind: metric.kind, help, unit: String::new() });
        }
        if point.exemplars > 0 {
            let example = || format!("{}: exemplars are not stored", metric.place());
            intake.refuse(Reason::Exemplar, point.exemplars, example);
        }
        self.latest = self.latest.max(Some(point.time));
        Ok(())
    }

    /// The series that carries the resource's other attributes.
    fn add_target_info(&self, time: Timestamp, intake: &mut Intake) -> Result<(), Flaw> {
        let mut labels = self.resource.other_labels()?;
        if !labels.is_empty() {
            self.resource.apply(&mut labels, [(NAME_LABEL, "target_info".into())].into_iter());
            let series = intake.series(labels)?;
            intake.push_at(series, Some(time), 1.0);
        }
        Ok(())
    }
}

impl Reader for OtlpReader<'_> {
    fn fill(&mut self, intake: &mut Intake) -> Result<bool, ReadError> {
        let broken = "this is not an ExportMetricsServiceRequest, or it is cut off";
        while !intake.is_full() {
            let read = match self.step(intake) {
                Ok(false) => match self.request.next_message(1) {
                    Ok(Some(message)) => self.enter_resource(message),
                    Ok(None) => return Ok(false),
                    Err(Broken) => return Err(ReadError::Format(broken.to_owned())),
                },
                other => other.map(drop),
            };
            if read.is_err() {
                intake.refuse(Reason::Malformed, 1, || match self.metric.name {
                    [] => "the first resource, scope or metric cannot be read".to_owned(),
                    _ => format!("what follows the {} cannot be read", self.metric.place()),
                });
            }
        }
        Ok(true)
    }
}

/// The layout of a metric's points.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Shape {
    #[default]
    Number,
    Histogram,
    Summary,
}

#[derive(Default)]
struct Metric<'a> {
    name: &'a [u8],
    description: &'a [u8],
    unit: &'a [u8],
    shape: Shape,
    kind: MetricKind,
    /// Why none of its points can be stored.
    refusal: Option<(Reason, &'static str)>,
    is_described: bool,
}

impl<'a> Metric<'a> {
    /// The metric, and the message that holds its points.
    fn read(message: &'a [u8]) -> Result<(Self, Fields<'a>), Broken> {
        let (mut fields, mut metric, mut data) = (Fields(message), Self::default(), (0, &[][..]));
        while let Some(field) = fields.next()? {
            match field {
                (1, Field::Bytes(name)) => metric.name = name,
                (2, Field::Bytes(description)) => metric.description = description,
                (3, Field::Bytes(unit)) => metric.unit = unit,
                (number @ (5 | 7 | 9..=11), Field::Bytes(message)) => data = (number, message),
                (1..=3 | 5 | 7 | 9..=11, _) => return Err(Broken),
                _ => {}
            }
        }
        let (mut fields, mut temporality, mut is_monotonic) = (Fields(data.1), 0, false);
        while let Some(field) = fields.next()? {
            match field {
                (2, Field::Varint(number)) => temporality = number,
                (3, Field::Varint(flag)) => is_monotonic = flag != 0,
                (2 | 3, _) => return Err(Broken),
                _ => {}
            }
        }
        (metric.shape, metric.kind) = match data.0 {
            7 if is_monotonic => (Shape::Number, MetricKind::Counter),
            9 => (Shape::Histogram, MetricKind::Histogram),
            11 => (Shape::Summary, MetricKind::Summary),
            _ => (Shape::Number, MetricKind::Gauge),
        };
        metric.refusal = match (data.0, temporality) {
            (10, _) => Some((Reason::NativeHistogram, "exponential histograms are not stored")),
            (7 | 9, 1) => Some((Reason::Delta, "deltas are not stored; export it as cumulative")),
            (7 | 9, 0 | 3..) => Some((Reason::Malformed, "it has no aggregation temporality")),
            _ => None,
        };
        Ok((metric, Fields(data.1)))
    }

    fn place(&self) -> String {
        format!("metric {}", excerpt(self.name))
    }
}

/// An `ExportMetricsServiceResponse` in protobuf that tells of `rejected` points.
pub fn otlp_partial_success(rejected: u64, message: &str) -> Vec<u8> {
    let (mut partial, mut response) = (Vec::new(), Vec::new());
    put_number(1, rejected, &mut partial);
    put_bytes(2, message.as_bytes(), &mut partial);
    put_bytes(1, &partial, &mut response);
    response
}

/// A `google.rpc.Status` in protobuf, the body of an error.
pub fn otlp_status(message: &str) -> Vec<u8> {
    let mut status = Vec::new();
    put_bytes(2, message.as_bytes(), &mut status);
    status
}
