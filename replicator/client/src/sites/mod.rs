//! A collector's sites: the main one, standbys, and those that are always fed.
//!
//! Each has a spool of its own, so none waits for another. The main site's spool takes every
//! batch whatever happens, which is how that site is later given all that it missed.

mod failover;

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    time::Duration,
};

use futures::future::{join, join_all};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, Span, error_span, info, warn};
use twinmon_model::Batch;

use self::failover::Failover;
use crate::{Access, AccessError, Client, Spool, SpoolError, SpoolStatus};

/// What the main site is called in logs and self-metrics.
pub const MAIN_SITE: &str = "main";
const SITES_MAX: usize = 8;
const NAME_BYTES_MAX: usize = 64;
const WATCH_PERIOD: Duration = Duration::from_secs(1);

/// A further site, as a configuration file gives it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SiteSettings {
    /// Letters, digits, `-` and `_`. It names the site's spool, so it should not change.
    pub name: String,
    /// That cluster's access file for collectors.
    pub access: PathBuf,
    /// When it gets data.
    #[serde(default)]
    pub feed: Feed,
}

/// When a site gets data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Feed {
    /// While the main site, and every standby listed before it, cannot be written to.
    #[default]
    Standby,
    /// All the time.
    Always,
}

/// [`Self::push`] adds batches while [`Self::deliver`] runs beside it.
pub struct Sites {
    /// The main site first.
    sites: Vec<Site>,
    /// The positions of the main site and the standbys, in the order in which they are turned to.
    chain: Vec<usize>,
    failover: Mutex<Failover>,
}

struct Site {
    name: String,
    feed: Feed,
    client: Client,
    spool: Spool,
}

/// The state of one site.
#[derive(Clone, Debug)]
pub struct SiteStatus {
    /// Its name, or [`MAIN_SITE`].
    pub name: String,
    /// Whether new batches go to it.
    pub is_fed: bool,
    /// What it is owed.
    pub spool: SpoolStatus,
}

impl Sites {
    /// Opens a spool of `bytes_max` in `directory` for the `main` site, and one beneath it for each
    /// of the `others`. It touches no network, and must be called inside a tokio runtime.
    pub fn open(
        main: Access,
        others: &[SiteSettings],
        directory: &Path,
        bytes_max: u64,
    ) -> Result<Self, SitesError> {
        let accesses = Self::check(&main, others)?;
        let open = |name: &str, feed, mut access: Access, directory: PathBuf| {
            // A collector can seldom write beside its access file.
            access.address_book = Some(directory.join("nodes"));
            let (client, spool) = (Client::connect(access)?, Spool::open(&directory, bytes_max)?);
            Ok::<_, SitesError>(Site { name: name.to_owned(), feed, client, spool })
        };
        let mut sites = vec![open(MAIN_SITE, Feed::Always, main, directory.to_owned())?];
        for (SiteSettings { name, feed, .. }, access) in others.iter().zip(accesses) {
            sites.push(open(name, *feed, access, directory.join(format!("site-{name}")))?);
        }
        let is_in_chain = |&at: &usize| at == 0 || sites[at].feed == Feed::Standby;
        let chain: Vec<_> = (0..sites.len()).filter(is_in_chain).collect();
        Ok(Self { failover: Failover::new(chain.len()).into(), sites, chain })
    }

    /// Checks `others` and reads their access files, as [`Self::open`] does first.
    pub fn check(main: &Access, others: &[SiteSettings]) -> Result<Vec<Access>, SitesError> {
        let mut accesses: Vec<Access> = Vec::new();
        for (position, SiteSettings { name, access, .. }) in others.iter().enumerate() {
            let wrong = |cause: String| Err(SitesError::Settings(name.clone(), cause));
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            if position + 1 == SITES_MAX {
                return wrong(format!("there may be {SITES_MAX} sites"));
            }
            if !(1..=NAME_BYTES_MAX).contains(&name.len()) || !name.bytes().all(is_plain) {
                return wrong(format!("a name is 1 to {NAME_BYTES_MAX} letters, digits, - and _"));
            }
            if name == MAIN_SITE || others[..position].iter().any(|other| other.name == *name) {
                return wrong("another site has that name".into());
            }
            let access = Access::load(access)?;
            if accesses.iter().chain([main]).any(|other| other.authority == access.authority) {
                return wrong("its access file is for the same cluster as another site's".into());
            }
            accesses.push(access);
        }
        Ok(accesses)
    }

    /// The main site's client.
    pub fn main(&self) -> &Client {
        &self.sites[0].client
    }

    /// Adds a batch, which from now on outlives the process, for every site that is fed.
    pub fn push(&self, batch: &Batch) {
        let mut failover = self.failover.lock();
        self.fed(failover.reach()).for_each(|site| site.spool.push(batch));
        failover.pushed(Instant::now(), batch);
    }

    fn fed(&self, reach: usize) -> impl Iterator<Item = &Site> {
        let is_fed = move |(at, _): &(usize, _)| !self.chain[reach..].contains(at);
        self.sites.iter().enumerate().filter(is_fed).map(|(_, site)| site)
    }

    /// Delivers to every site, fails over and returns, for as long as it is polled.
    pub async fn deliver(&self) -> Infallible {
        let deliveries = self.sites.iter().map(|Site { name, client, spool, .. }| {
            let span = if self.sites.len() > 1 { error_span!("site", name) } else { Span::none() };
            spool.deliver_through(client).instrument(span)
        });
        join(join_all(deliveries), self.watch()).await.1
    }

    async fn watch(&self) -> Infallible {
        if self.chain.len() == 1 {
            return std::future::pending().await;
        }
        let site = |link: usize| &self.sites[self.chain[link]];
        loop {
            sleep(WATCH_PERIOD).await;
            let mut failover = self.failover.lock();
            if site(0).spool.status().batches == 0 {
                failover.forget_recent();
            }
            let before = failover.reach();
            let owed = failover.look(Instant::now(), |link| site(link).spool.is_failing());
            let last = site(failover.reach() - 1);
            owed.iter().for_each(|batch| last.spool.push(batch));
            if failover.reach() > before {
                warn!("site {} fails, so site {} is fed", site(before - 1).name, last.name);
            } else if failover.reach() < before {
                info!("site {} is back, so the standbys after it are no longer fed", last.name);
            }
        }
    }

    /// Each site's state, the main one first.
    pub fn status(&self) -> Vec<SiteStatus> {
        let reach = self.failover.lock().reach();
        let status = |site: &Site| SiteStatus {
            name: site.name.clone(),
            is_fed: self.fed(reach).any(|fed| fed.name == site.name),
            spool: site.spool.status(),
        };
        self.sites.iter().map(status).collect()
    }

    /// [`Spool::settle`] for every site. For shutdown, while [`Self::deliver`] still runs.
    pub async fn settle(&self, patience: Duration) {
        join_all(self.sites.iter().map(|site| site.spool.settle(patience))).await;
    }

    /// [`Client::close`] for every site, for at most `patience`.
    pub async fn close(&self, patience: Duration) {
        timeout(patience, join_all(self.sites.iter().map(|site| site.client.close()))).await.ok();
    }
}

/// Why [`Sites`] cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum SitesError {
    /// The named site's settings are wrong.
    #[error("site {0:?}: {1}")]
    Settings(String, String),
    /// An access file is.
    #[error(transparent)]
    Access(#[from] AccessError),
    /// A spool cannot be opened.
    #[error(transparent)]
    Spool(#[from] SpoolError),
}
