//! The attributes of resources and points, as labels.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use twinmon_model::{INSTANCE_LABEL, LABELS_MAX, NameError};

use super::names;
use crate::{
    notation::Flaw,
    options::Labels,
    protobuf::{Broken, Field, Fields},
    remote_write::label_text,
};

/// How deep arrays and maps may nest in one attribute.
const DEPTH_MAX: usize = 16;
/// The most bytes in one attribute's value as it is sent.
const VALUE_BYTES_MAX: usize = 256 << 10;

const NAMESPACE: &[u8] = b"service.namespace";
const SERVICE: &[u8] = b"service.name";
const SERVICE_INSTANCE: &[u8] = b"service.instance.id";
const HOST: &[u8] = b"host.name";

/// What sent some metrics. `job` and `instance` may be empty.
#[derive(Default)]
pub(super) struct Resource<'a> {
    message: &'a [u8],
    pub(super) job: String,
    pub(super) instance: String,
}

impl<'a> Resource<'a> {
    pub(super) fn read(message: &'a [u8]) -> Result<Self, Broken> {
        let (mut fields, mut found) = (Fields(message), [const { Cow::Borrowed("") }; 4]);
        while let Some(attribute) = fields.next_message(1)? {
            let (key, value) = key_and_value(attribute)?;
            let wanted = [NAMESPACE, SERVICE, SERVICE_INSTANCE, HOST];
            if let Some(at) = wanted.iter().position(|wanted| *wanted == key) {
                found[at] = text(value).map_err(|_| Broken)?;
            }
        }
        let [namespace, service, instance, host] = found;
        let job = match namespace.is_empty() || service.is_empty() {
            true => service.into_owned(),
            false => format!("{namespace}/{service}"),
        };
        // A collector's host metrics name no service. Without this, all hosts would be one.
        let instance = if instance.is_empty() { host } else { instance }.into_owned();
        Ok(Self { message, job, instance })
    }

    /// All but those of the service.
    pub(super) fn other_labels(&self) -> Result<Labels<'a>, Flaw> {
        labels(self.message, |key| ![NAMESPACE, SERVICE, SERVICE_INSTANCE].contains(&key))
    }

    /// Sets `job`, `instance` and `own` on `labels`, over any of the same names.
    pub(super) fn apply<'b>(
        &'b self,
        labels: &mut Labels<'b>,
        own: impl Iterator<Item = (&'static str, Cow<'b, str>)>,
    ) {
        let identity = [("job", Cow::from(&self.job)), (INSTANCE_LABEL, Cow::from(&self.instance))];
        for (name, value) in own.chain(identity).filter(|(_, value)| !value.is_empty()) {
            labels.retain(|(other, _)| other != name);
            labels.push((name.into(), value));
        }
    }
}

/// The `wanted` ones of the `KeyValue`s in field 1 of `message`. The values of keys that give one
/// name are joined by `;`, in the order of the keys.
pub(super) fn labels(message: &[u8], wanted: impl Fn(&[u8]) -> bool) -> Result<Labels<'_>, Flaw> {
    let (mut fields, mut all) = (Fields(message), Vec::new());
    while let Some(attribute) = fields.next_message(1)? {
        let (key, value) = key_and_value(attribute)?;
        if all.len() > LABELS_MAX {
            return Err(NameError::TooManyLabels.into());
        } else if wanted(key) {
            all.push((names::label(&label_text(key)?), key, text(value)?));
        }
    }
    all.sort();
    let mut labels = Labels::with_capacity(all.len() + 4);
    for (name, _, value) in all {
        match labels.last_mut() {
            Some((last, joined)) if *last == name => joined.to_mut().extend([";", &value]),
            _ => labels.push((name.into(), value)),
        }
    }
    Ok(labels)
}

fn key_and_value(message: &[u8]) -> Result<(&[u8], &[u8]), Broken> {
    let field = |number| Fields(message).next_message(number).map(Option::unwrap_or_default);
    Ok((field(1)?, field(2)?))
}

/// An `AnyValue` as a label's value: arrays and maps in JSON.
fn text(message: &[u8]) -> Result<Cow<'_, str>, Flaw> {
    if message.len() > VALUE_BYTES_MAX {
        return Err(NameError::AttributeTooLong(message.len()).into());
    }
    Ok(match Fields(message).next()? {
        Some((1, Field::Bytes(text))) => label_text(text)?,
        Some((4, Field::Fixed64(bits))) => f64::from_bits(bits).to_string().into(),
        _ => match json(message, 0)? {
            Value::Null => "".into(),
            Value::String(text) => text.into(),
            other => other.to_string().into(),
        },
    })
}

fn json(message: &[u8], depth: usize) -> Result<Value, Flaw> {
    if depth > DEPTH_MAX {
        return Err(Flaw::Malformed("an attribute nests more than 16 deep"));
    }
    let items = |list| {
        let mut fields = Fields(list);
        std::iter::from_fn(move || fields.next_message(1).transpose())
    };
    Ok(match Fields(message).next()? {
        None => Value::Null,
        Some((1, Field::Bytes(text))) => label_text(text)?.into(),
        Some((2, Field::Varint(flag))) => (flag != 0).into(),
        Some((3, Field::Varint(number))) => (number as i64).into(),
        Some((4, Field::Fixed64(bits))) => f64::from_bits(bits).into(),
        Some((5, Field::Bytes(list))) => {
            items(list).map(|item| json(item?, depth + 1)).collect::<Result<_, _>>()?
        }
        Some((6, Field::Bytes(list))) => {
            let entry = |item: Result<_, Broken>| {
                let (key, value) = key_and_value(item?)?;
                Ok::<_, Flaw>((label_text(key)?, json(value, depth + 1)?))
            };
            items(list).map(entry).collect::<Result<_, _>>()?
        }
        Some((7, Field::Bytes(bytes))) => BASE64_STANDARD.encode(bytes).into(),
        Some(_) => return Err(Broken.into()),
    })
}
