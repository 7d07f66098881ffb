//! The first servers and attributes of an import, by which a misread header shows.

use twinmon_model::{AttributeRef, Batch};

use crate::list::printable;

/// How many of each are named.
const SHOWN_MAX: usize = 3;

/// Each list holds one more than is shown, if there is one.
#[derive(Default)]
pub struct FirstNames {
    servers: Vec<String>,
    attributes: Vec<String>,
}

impl FirstNames {
    pub fn absorb(&mut self, batch: &Batch) {
        let servers = batch.servers().iter().map(|server| server.instance());
        fill(&mut self.servers, servers.filter(|it| !it.is_empty()).map(|it| format!("{it:?}")));
        let listed = batch.lists().iter().flat_map(|list| list.iter());
        let attributes = batch.attributes().iter().map(AttributeRef::from_trusted).chain(listed);
        fill(&mut self.attributes, attributes.map(|it| printable(&it.to_string(), true)));
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let lists = [("servers", &self.servers), ("attributes", &self.attributes)];
        lists.into_iter().filter(|(_, names)| !names.is_empty()).map(|(what, names)| {
            let more = if names.len() > SHOWN_MAX { " and more" } else { "" };
            format!("{what}: {}{more}", names[..names.len().min(SHOWN_MAX)].join(", "))
        })
    }
}

fn fill(known: &mut Vec<String>, mut names: impl Iterator<Item = String>) {
    while known.len() <= SHOWN_MAX
        && let Some(name) = names.find(|name| !known.contains(name))
    {
        known.push(name);
    }
}
