//! Attributes: a metric name with all its labels but `instance`.
//!
//! The canonical form is the name and then each label's name and value, sorted by label name,
//! every piece followed by the byte `0xFF`. No UTF-8 text holds that byte, so nothing is escaped,
//! and the attributes of one metric sort side by side.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use xxhash_rust::xxh3::Xxh3;

use crate::{Names, SERVER_BYTES_MAX};

/// The label that holds a metric's name.
pub const NAME_LABEL: &str = "__name__";
/// The label that holds a series' server.
pub const INSTANCE_LABEL: &str = "instance";
/// The most bytes in an attribute's name, label names and label values together.
pub const ATTRIBUTE_BYTES_MAX: usize = 64 * 1024;
/// The most labels on one attribute.
pub const LABELS_MAX: usize = 256;

const END: u8 = 0xFF;

/// A metric name with its labels, `instance` aside. Cheap to clone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attribute(Arc<[u8]>);

impl Attribute {
    /// Labels may come in any order. One with an empty value counts as absent.
    pub fn new<'a>(
        name: &str,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, NameError> {
        let mut labels: Vec<_> = labels.into_iter().collect();
        Ok(AttributeRef::encode(name, &mut labels, &mut Vec::new())?.to_attribute())
    }

    /// The borrowed form, which has the accessors.
    #[inline]
    pub fn view(&self) -> AttributeRef<'_> {
        AttributeRef(&self.0)
    }
}

/// A borrowed [`Attribute`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttributeRef<'a>(&'a [u8]);

impl<'a> AttributeRef<'a> {
    /// Like [`Attribute::new`], into the caller's buffer, which is cleared first.
    pub fn encode(
        name: &str,
        labels: &mut [(&str, &str)],
        out: &'a mut Vec<u8>,
    ) -> Result<Self, NameError> {
        labels.sort_unstable_by_key(|(label, _)| *label);
        let present = labels.iter().copied().filter(|(_, value)| !value.is_empty());
        out.clear();
        for piece in [name].into_iter().chain(present.clone().flat_map(<[&str; 2]>::from)) {
            out.extend_from_slice(piece.as_bytes());
            out.push(END);
        }
        check(name, present, out.len())?;
        Ok(Self(out))
    }

    /// Checks that `bytes` are in the canonical form.
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self, NameError> {
        let body = bytes.strip_suffix(&[END]).ok_or(NameError::NotCanonical)?;
        let mut count = 0_usize;
        for piece in body.split(|&byte| byte == END) {
            str::from_utf8(piece).map_err(|_| NameError::NotUtf8)?;
            count += 1;
        }
        let attribute = Self(bytes);
        if count.is_multiple_of(2) || attribute.labels().any(|(_, value)| value.is_empty()) {
            return Err(NameError::NotCanonical);
        }
        check(attribute.name(), attribute.labels(), bytes.len())?;
        Ok(attribute)
    }

    /// Takes back bytes that [`Self::as_bytes`] gave. Others yield odd names, but never a panic.
    #[inline]
    pub fn from_trusted(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The bytes with which every attribute of the metric `name` starts, and no other.
    pub fn prefix(name: &str) -> Vec<u8> {
        [name.as_bytes(), &[END]].concat()
    }

    /// The canonical form, whose order is the order of attributes.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The metric's name.
    pub fn name(self) -> &'a str {
        text(self.pieces().next().unwrap_or_default())
    }

    /// The labels, sorted by name, without `__name__`.
    pub fn labels(self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
        let mut pieces = self.pieces().skip(1);
        std::iter::from_fn(move || Some((text(pieces.next()?), text(pieces.next()?))))
    }

    /// The value of `label`, which may be `__name__`. An absent label's value is empty.
    pub fn label(self, label: &str) -> &'a str {
        if label == NAME_LABEL {
            return self.name();
        }
        let mut pieces = self.pieces().skip(1);
        while let (Some(name), Some(value)) = (pieces.next(), pieces.next()) {
            if name == label.as_bytes() {
                return text(value);
            }
        }
        ""
    }

    /// An owned copy.
    pub fn to_attribute(self) -> Attribute {
        Attribute(self.0.into())
    }

    fn pieces(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.0.split(|&byte| byte == END)
    }
}

fn text(piece: &[u8]) -> &str {
    str::from_utf8(piece).unwrap_or_default()
}

fn check<'a>(
    name: &str,
    labels: impl Iterator<Item = (&'a str, &'a str)>,
    size_bytes: usize,
) -> Result<(), NameError> {
    if name.is_empty() {
        return Err(NameError::NoName);
    }
    if size_bytes > ATTRIBUTE_BYTES_MAX {
        return Err(NameError::AttributeTooLong(size_bytes));
    }
    let mut previous = "";
    for (position, (label, _)) in labels.enumerate() {
        match label {
            "" => return Err(NameError::EmptyLabel),
            NAME_LABEL | INSTANCE_LABEL => return Err(NameError::RepeatedLabel(label.to_owned())),
            _ if label == previous => return Err(NameError::RepeatedLabel(label.to_owned())),
            _ if label < previous => return Err(NameError::NotCanonical),
            _ if position == LABELS_MAX => return Err(NameError::TooManyLabels),
            _ => previous = label,
        }
    }
    Ok(())
}

/// As Prometheus 3 spells it: `name{label="value"}`, with names quoted where they need it.
impl fmt::Display for AttributeRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "{";
        if is_plain(self.name(), b":") {
            f.write_str(self.name())?;
        } else {
            write!(f, "{{{}", Quoted(self.name()))?;
            separator = ",";
        }
        for (label, value) in self.labels() {
            if is_plain(label, b"") {
                write!(f, "{separator}{label}={}", Quoted(value))?;
            } else {
                write!(f, "{separator}{}={}", Quoted(label), Quoted(value))?;
            }
            separator = ",";
        }
        f.write_str(if separator == "," { "}" } else { "" })
    }
}

fn is_plain(name: &str, also: &[u8]) -> bool {
    !name.starts_with(|first: char| first.is_ascii_digit())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || also.contains(&b))
}

struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        f.write_str("\"")?;
        while let Some(at) = rest.find(['\\', '"', '\n']) {
            let escaped = if &rest[at..=at] == "\n" { "n" } else { &rest[at..=at] };
            write!(f, "{}\\{escaped}", &rest[..at])?;
            rest = &rest[at + 1..];
        }
        write!(f, "{rest}\"")
    }
}

impl fmt::Debug for AttributeRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.view(), f)
    }
}

impl fmt::Debug for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Attribute {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Attribute {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = serde_bytes::ByteBuf::deserialize(deserializer)?;
        AttributeRef::from_bytes(&bytes).map(AttributeRef::to_attribute).map_err(D::Error::custom)
    }
}

/// The attributes that a server reports each minute, in the order of its values.
///
/// Make it once and clone it into every report: connections and nodes recognise a list that they
/// have seen, and then handle only the values.
#[derive(Clone, Debug)]
pub struct AttributeList {
    names: Arc<Names>,
    fingerprint: u128,
}

impl AttributeList {
    /// A list of `attributes`, in their order.
    pub fn new<'a>(attributes: impl IntoIterator<Item = AttributeRef<'a>>) -> Self {
        Self::from_names(attributes.into_iter().map(AttributeRef::as_bytes).collect())
    }

    fn from_names(names: Names) -> Self {
        let mut hasher = Xxh3::new();
        for name in names.iter() {
            hasher.update(&(name.len() as u32).to_le_bytes());
            hasher.update(name);
        }
        Self { names: Arc::new(names), fingerprint: hasher.digest128() }
    }

    /// The same for equal lists, in every process.
    pub fn fingerprint(&self) -> u128 {
        self.fingerprint
    }

    /// The attributes in their canonical form.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// The attributes in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = AttributeRef<'_>> + Clone {
        self.names.iter().map(AttributeRef)
    }

    /// How many attributes there are.
    pub fn len(&self) -> usize {
        self.names.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }
}

impl PartialEq for AttributeList {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.names, &other.names) || self.names == other.names
    }
}

impl Serialize for AttributeList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.names.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for AttributeList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names = Names::deserialize(deserializer)?;
        for name in names.iter() {
            AttributeRef::from_bytes(name).map_err(D::Error::custom)?;
        }
        Ok(Self::from_names(names))
    }
}

/// Why a name cannot be stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    /// The metric has no name.
    #[error("the metric has no name")]
    NoName,
    /// A label has no name.
    #[error("a label has no name")]
    EmptyLabel,
    /// A label is given twice, or is one of the two that stand apart from the others.
    #[error("the label {0:?} is given twice")]
    RepeatedLabel(String),
    /// More than [`LABELS_MAX`] labels.
    #[error("the metric has more than {LABELS_MAX} labels")]
    TooManyLabels,
    /// More than [`ATTRIBUTE_BYTES_MAX`] bytes.
    #[error("the metric's name and labels take {0} bytes; the limit is {ATTRIBUTE_BYTES_MAX}")]
    AttributeTooLong(usize),
    /// More than [`SERVER_BYTES_MAX`] bytes.
    #[error("the server's name takes {0} bytes; the limit is {SERVER_BYTES_MAX}")]
    ServerTooLong(usize),
    /// An empty name where a server must have one.
    #[error("the server's name is empty")]
    EmptyServer,
    /// Bytes that are not text.
    #[error("a name is not UTF-8")]
    NotUtf8,
    /// Bytes that no attribute encodes to.
    #[error("an attribute is not in its canonical form")]
    NotCanonical,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spelling() {
        let spell = |name, labels: &[_]| Attribute::new(name, labels.to_vec()).unwrap().to_string();
        assert_eq!(spell("up", &[]), "up");
        assert_eq!(spell("a:b", &[("z", "1"), ("e", ""), ("a", "2")]), r#"a:b{a="2",z="1"}"#);
        assert_eq!(spell("负载", &[]), r#"{"负载"}"#);
        assert_eq!(spell("a.b", &[("1", "\"\\\n")]), r#"{"a.b","1"="\"\\\n"}"#);
    }

    #[test]
    fn refusals() {
        let refuse = |name, labels: &[_]| Attribute::new(name, labels.to_vec()).unwrap_err();
        assert_eq!(refuse("", &[]), NameError::NoName);
        assert_eq!(refuse("a", &[("", "1")]), NameError::EmptyLabel);
        assert_eq!(refuse("a", &[("b", "1"), ("b", "2")]), NameError::RepeatedLabel("b".into()));
        let long = "x".repeat(ATTRIBUTE_BYTES_MAX);
        assert_eq!(refuse(&long, &[]), NameError::AttributeTooLong(ATTRIBUTE_BYTES_MAX + 1));
        for bytes in [&b"a"[..], b"a\xFFb\xFF", b"a\xFFb\xFF\xFF", b"a\xFFc\xFF1\xFFb\xFF1\xFF"] {
            assert_eq!(AttributeRef::from_bytes(bytes), Err(NameError::NotCanonical));
        }
    }

    proptest! {
        #![proptest_config(crate::sample::tests::seeded())]

        #[test]
        fn any_text_comes_back(
            name in "(?s).{1,8}",
            labels in prop::collection::btree_map("(?s).{1,4}", "(?s).{1,6}", 0..5),
        ) {
            let labels: Vec<_> = labels.iter().map(|(k, v)| (k.as_str(), v.as_str())).collect();
            let attribute = Attribute::new(&name, labels.iter().rev().copied()).unwrap();
            let back = AttributeRef::from_bytes(attribute.view().as_bytes()).unwrap();
            prop_assert_eq!((back.name(), back.labels().collect::<Vec<_>>()), (&*name, labels));
        }
    }
}
