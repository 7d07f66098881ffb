//! The certificate for HTTPS.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use twinmon_wire::{Access, crypto_provider};

pub fn from_files(chain: &Path, key: &Path) -> anyhow::Result<Arc<ServerConfig>> {
    let unreadable = |path: &Path| format!("cannot read {} as PEM", path.display());
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
    let certificates = certificates.with_context(|| unreadable(chain))?;
    let private_key = PrivateKeyDer::from_pem_file(key).with_context(|| unreadable(key))?;
    config(certificates, private_key)
        .with_context(|| format!("cannot serve {} with {}", chain.display(), key.display()))
}

/// The node's own certificate, which a client trusts through the cluster's authority.
pub fn from_access(access: &Access) -> anyhow::Result<Arc<ServerConfig>> {
    let (certificate, key) = access.identity()?;
    config(vec![certificate], key)
}

fn config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> anyhow::Result<Arc<ServerConfig>> {
    let builder = ServerConfig::builder_with_provider(crypto_provider());
    let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
    Ok(Arc::new(builder.with_single_cert(chain, key)?))
}
