//! Which `name=value` tag names the server, in line protocol and in Graphite: `instance`, or else
//! `host`, which is then renamed.

use std::ops::Range;

use twinmon_model::INSTANCE_LABEL;

use crate::{Options, options::Labels};

const HOST_TAG: &str = "host";

#[derive(Clone, Copy)]
pub(crate) struct ServerTag {
    takes_host: bool,
}

impl ServerTag {
    pub(crate) fn new(options: &Options) -> Self {
        Self { takes_host: !options.dropped.iter().any(|name| name == HOST_TAG) }
    }

    /// Where in `text` the server is, given where its `tags` are.
    #[inline]
    pub(crate) fn find(
        self,
        text: &[u8],
        tags: impl Iterator<Item = Range<usize>>,
    ) -> Option<Range<usize>> {
        let mut host = None;
        for tag in tags {
            if let Some(value) = text[tag.clone()].strip_prefix(b"instance=") {
                return Some(tag.end - value.len()..tag.end);
            } else if let Some(value) = text[tag.clone()].strip_prefix(b"host=") {
                host = Some(tag.end - value.len()..tag.end);
            }
        }
        host.filter(|_| self.takes_host)
    }

    pub(crate) fn rename(self, labels: &mut Labels<'_>) {
        if self.takes_host && labels.iter().all(|(name, _)| name != INSTANCE_LABEL) {
            let hosts = labels.iter_mut().filter(|(name, _)| name == HOST_TAG);
            hosts.for_each(|(name, _)| *name = INSTANCE_LABEL.into());
        }
    }
}

/// The stretches from just after each of `marks` to the next, or to `end`.
#[inline]
pub(crate) fn between(
    mut marks: impl Iterator<Item = usize>,
    end: usize,
) -> impl Iterator<Item = Range<usize>> {
    let mut mark = marks.next();
    std::iter::from_fn(move || {
        let start = mark? + 1;
        mark = marks.next();
        Some(start..mark.unwrap_or(end))
    })
}
