//! A node keeps an eye on its twin, and puts on record when that misses writes.

use std::time::Duration;

use tokio::time::sleep;
use twinmon_checker::IN_FLIGHT;
use twinmon_client::Client;
use twinmon_model::{Absence, Arrears, Clock};
use twinmon_wire::{CallError, call::Ping};

use crate::Service;

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// Each takes some seconds to fail. A single one may be a restart, or this node's own pause.
const FAILED_PINGS_MIN: u32 = 2;

impl Service {
    /// Notes the arrears of a twin that is disabled or stays silent. It never returns.
    pub(super) async fn watch_twin(&self, client: &Client, clock: &dyn Clock) {
        let (mut heard_at, mut failed_pings, mut is_noted) = (clock.now(), 0, false);
        loop {
            sleep(LOOK_INTERVAL).await;
            let Some((_, twin)) = self.twins() else { continue };
            let cause = if !twin.enabled {
                is_noted = Arrears::of(&twin.name, &self.known().records).is_some();
                Absence::Disabled
            } else if let Err(CallError::Unreachable(_)) = client.ask(&twin.name, Ping).await {
                failed_pings += 1;
                Absence::Silent
            } else {
                (heard_at, failed_pings, is_noted) = (clock.now(), 0, false);
                continue;
            };
            if !is_noted && (cause == Absence::Disabled || failed_pings >= FAILED_PINGS_MIN) {
                let arrears = Arrears { since: heard_at.minus(IN_FLIGHT), cause };
                let record = arrears.draft(&twin.name, &self.known().records);
                is_noted = self.put_records(vec![record]).await.is_ok();
            }
        }
    }
}
