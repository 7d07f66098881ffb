//! Serialises an array of numbers as its little-endian bytes: one copy, not a call for each.

use bytemuck::Pod;
use serde::{Deserialize, Deserializer, Serializer, de::Error};

const _: () = assert!(cfg!(target_endian = "little"), "numbers travel as they lie in memory");

pub(crate) fn serialize<T: Pod, S: Serializer>(numbers: &[T], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(bytemuck::cast_slice(numbers))
}

pub(crate) fn deserialize<'de, T: Pod, D: Deserializer<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    let bytes = <&[u8]>::deserialize(from)?;
    if !bytes.len().is_multiple_of(size_of::<T>()) {
        return Err(D::Error::custom("an array of numbers ends inside a number"));
    }
    Ok(bytemuck::pod_collect_to_vec(bytes))
}
