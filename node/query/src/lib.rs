//! PromQL over a storage trait.
