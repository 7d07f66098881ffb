//! Whether a refusal for a sample's time may be the fault of the node's clock.

use twinmon_model::{AHEAD_MAX, Batch, RETENTION_DEFAULT, Reason, Receipt};
use twinmon_wire::call::GetTime;

use crate::{Client, client::Twin};

impl Client {
    /// Whether `twin` has refused samples of `batch` that are plausible by this client's clock.
    pub(crate) async fn doubts(&self, twin: &Twin, receipt: &Receipt, batch: &Batch) -> bool {
        let now = self.0.clock.now();
        let (oldest, newest) = (now.minus(RETENTION_DEFAULT), now.plus(AHEAD_MAX));
        let (mut ancient, mut ahead) = (0, 0);
        batch.for_each(|_, _, sample| {
            ancient += u64::from(sample.time < oldest);
            ahead += u64::from(sample.time > newest);
        });
        // A node refuses from the ends inwards, so the counts tell whether it went further.
        // Retention may be shorter than the default, which a writer cannot ask; the time it can.
        receipt.refused.count(Reason::TooNew) > ahead
            || (receipt.refused.count(Reason::TooOld) > ancient
                && !twin.peer.ask(GetTime).await.is_ok_and(|theirs| theirs <= newest))
    }
}

/// Whether a twin with another clock might keep what `receipt` refuses.
pub(crate) fn refuses_for_time(receipt: &Receipt) -> bool {
    receipt.refused.count(Reason::TooNew) + receipt.refused.count(Reason::TooOld) > 0
}
