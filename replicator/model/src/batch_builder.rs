//! Collects reports and single samples into a [`Batch`].

use hashbrown::HashMap;

use crate::{
    AttributeRef, Batch, BatchError, Column, Interner, NameError, Report, Sample, Server,
    Timestamp,
    batch::{Head, Shape, has_stale},
};

/// A server that one builder knows, until its batch is finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ServerIndex(u32);

/// An attribute that one builder knows, until its batch is finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttributeIndex(u32);

/// Makes [`Batch`]es. Neighbouring samples of one server and time, or of one series, share a row.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    batch: Batch,
    servers: Interner,
    attributes: Interner,
    lists: HashMap<u128, u32>,
}

impl BatchBuilder {
    /// Adds a report. This is the fastest way to write.
    pub fn report(&mut self, report: Report<'_>) -> Result<(), BatchError> {
        let Report { server, time, attributes, values } = report;
        if values.len() != attributes.len() {
            let (values, attributes) = (values.len(), attributes.len());
            return Err(BatchError::Mismatch { values, attributes });
        }
        if has_stale(values) {
            // A marker moves to another time than the rest of its report.
            for (attribute, &value) in attributes.iter().zip(values) {
                self.sample(server, attribute, time, value);
            }
        } else if !values.is_empty() {
            let server = self.server(server).0;
            let lists = &mut self.batch.lists;
            let list = *self.lists.entry(attributes.fingerprint()).or_insert_with(|| {
                lists.push(attributes.clone());
                lists.len() as u32 - 1
            });
            let shape = Shape::Report { time, list };
            self.batch.body.heads.push(Head { server, len: values.len() as u32, shape });
            self.batch.body.values.extend_from_slice(values);
        }
        Ok(())
    }

    /// Adds one sample by its names.
    pub fn sample(
        &mut self,
        server: &Server,
        attribute: AttributeRef<'_>,
        time: Timestamp,
        value: f64,
    ) {
        let (server, attribute) = (self.server(server), self.attribute(attribute));
        self.push(server, attribute, time, value);
    }

    /// Adds the samples of one series.
    pub fn column(&mut self, server: &Server, attribute: AttributeRef<'_>, column: &Column) {
        let (server, attribute) = (self.server(server), self.attribute(attribute));
        self.run(server, attribute, column);
    }

    /// Like [`Self::column`], for names that were introduced.
    pub fn run(&mut self, server: ServerIndex, attribute: AttributeIndex, column: &Column) {
        if column.len() < 2 || has_stale(&column.values) {
            return column.iter().for_each(|one| self.push(server, attribute, one.time, one.value));
        }
        let body = &mut self.batch.body;
        let shape = Shape::Run { attribute: attribute.0 };
        body.heads.push(Head { server: server.0, len: column.len() as u32, shape });
        body.times.extend_from_slice(&column.times);
        body.values.extend_from_slice(&column.values);
    }

    /// Introduces a server, for [`Self::push`].
    pub fn server(&mut self, server: &Server) -> ServerIndex {
        let index = self.servers.intern(server.as_bytes());
        if index as usize == self.batch.body.servers.len() {
            self.batch.body.servers.push(server.clone());
        }
        ServerIndex(index)
    }

    /// Introduces the server of a series by its `instance` label, which may be empty.
    #[inline]
    pub fn instance(
        &mut self,
        instance: &[u8],
        attribute: AttributeIndex,
    ) -> Result<ServerIndex, NameError> {
        let stand_in;
        let name = match instance {
            [] => {
                let attribute = self.attributes.names().get(attribute.0);
                stand_in = Server::stand_in(AttributeRef::from_trusted(attribute));
                &stand_in
            }
            [0xFF, ..] => return Err(NameError::NotUtf8),
            _ => instance,
        };
        match self.servers.find(name) {
            Some(index) => Ok(ServerIndex(index)),
            None => Ok(self.server(&Server::from_bytes(name)?)),
        }
    }

    /// Introduces an attribute, for [`Self::push`].
    #[inline]
    pub fn attribute(&mut self, attribute: AttributeRef<'_>) -> AttributeIndex {
        AttributeIndex(self.attributes.intern(attribute.as_bytes()))
    }

    /// Adds one sample of a series whose names were introduced since the last [`Self::finish`].
    #[inline]
    pub fn push(
        &mut self,
        ServerIndex(server): ServerIndex,
        AttributeIndex(attribute): AttributeIndex,
        time: Timestamp,
        value: f64,
    ) {
        let Sample { time, value } = Sample::new(time, value);
        let body = &mut self.batch.body;
        body.values.push(value);
        if let Some(head) = body.heads.last_mut().filter(|head| head.server == server) {
            match head.shape {
                Shape::Scatter { time: shared } if shared == time => {
                    head.len += 1;
                    return body.picks.push(attribute);
                }
                Shape::Run { attribute: shared } if shared == attribute => {
                    head.len += 1;
                    return body.times.push(time.0);
                }
                Shape::Scatter { time: first }
                    if head.len == 1 && body.picks.last() == Some(&attribute) =>
                {
                    *head = Head { server, len: 2, shape: Shape::Run { attribute } };
                    body.picks.pop();
                    return body.times.extend([first.0, time.0]);
                }
                _ => {}
            }
        }
        body.heads.push(Head { server, len: 1, shape: Shape::Scatter { time } });
        body.picks.push(attribute);
    }

    /// How many samples have been added.
    #[inline]
    pub fn len(&self) -> usize {
        self.batch.len()
    }

    /// Whether none have.
    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    /// The bytes of all distinct names so far, lists' aside.
    pub fn name_bytes(&self) -> usize {
        self.servers.names().size_bytes() + self.attributes.names().size_bytes()
    }

    /// Takes the batch and starts an empty one.
    pub fn finish(&mut self) -> Batch {
        self.batch.body.attributes = self.attributes.names().clone();
        self.servers.clear();
        self.attributes.clear();
        self.lists.clear();
        std::mem::take(&mut self.batch)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Attribute, AttributeList, STALE_BITS};

    fn samples_of(batch: &Batch) -> Vec<(Server, Attribute, Sample)> {
        let mut all = Vec::new();
        batch.for_each(|server, name, sample| {
            all.push((server.clone(), name.to_attribute(), sample))
        });
        all
    }

    proptest! {
        #![proptest_config(crate::sample::tests::seeded())]

        #[test]
        fn every_sample_comes_back_whatever_the_rows(
            steps in prop::collection::vec((0..2_usize, 0..3_usize, 0..3_i64, 0..4_u64), 0..30),
        ) {
            let servers = ["a", "b"].map(|name| Server::new(name).unwrap());
            let names = ["x", "y"].map(|name| Attribute::new(name, []).unwrap());
            let list = AttributeList::new(names.iter().map(Attribute::view));
            let (mut builder, mut expected) = (BatchBuilder::default(), Vec::new());
            for (server, name, time, value) in steps {
                let (server, time) = (&servers[server], Timestamp(time * 40_000));
                let value = f64::from_bits(STALE_BITS - value);
                let written = names.get(name).map_or(&names[..], std::slice::from_ref);
                match written {
                    [one] => builder.sample(server, one.view(), time, value),
                    _ => {
                        let report = Report { server, time, attributes: &list, values: &[value; 2] };
                        builder.report(report).unwrap();
                    }
                }
                let sample = Sample::new(time, value);
                expected.extend(written.iter().map(|name| (server.clone(), name.clone(), sample)));
            }
            let batch = builder.finish();
            prop_assert_eq!(&samples_of(&batch), &expected);

            let part = batch.filter(|server, minute| {
                batch.servers()[server as usize] == servers[1] && minute.0 == 1
            });
            let part = Batch::from_parts(part.lists().to_vec(), part.body().clone()).unwrap();
            expected.retain(|(server, _, sample)| *server == servers[1] && sample.minute().0 == 1);
            prop_assert_eq!(samples_of(&part), expected);
        }
    }
}
