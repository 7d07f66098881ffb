//! A job's credentials, TLS and proxy.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Identity, NoProxy, Proxy, redirect::Policy};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use twinmon_client::crypto_provider;

use super::{
    schema::{Job, Tls},
    sources::Sources,
};
use crate::target::{Credential, Http};

/// How to ask the targets of `job`.
pub fn http(job: &Job, needs_roots: bool, sources: &mut Sources) -> Result<Http> {
    let mut builder = Http::builder(needs_roots);
    if job.follow_redirects == Some(false) {
        builder = builder.redirect(Policy::none());
    }
    if let Some(url) = &job.proxy_url {
        let proxy = Proxy::all(url).ok().context("proxy_url is not a URL")?;
        builder =
            builder.proxy(proxy.no_proxy(job.no_proxy.as_deref().and_then(NoProxy::from_string)));
    }
    let default = Tls::default();
    let tls = job.tls_config.as_ref().unwrap_or(&default);
    let authorities = sources.either("ca", &tls.ca, &tls.ca_file)?;
    let certificate = sources.either("cert", &tls.cert, &tls.cert_file)?;
    let identity = match (certificate, sources.either("key", &tls.key, &tls.key_file)?) {
        (Some(certificate), Some(key)) => Some(format!("{certificate}\n{key}\n")),
        (None, None) => None,
        _ => bail!("a client's certificate and its key must both be given"),
    };
    let credential = credential(job, sources)?;
    if let Some(authorities) = authorities {
        let config = private_tls(&authorities, identity.as_deref(), tls.server_name.as_deref())?;
        builder = builder.tls_backend_preconfigured(config);
    } else if let Some(identity) = identity {
        builder = builder.identity(Identity::from_pem(identity.as_bytes()).context("cert or key")?);
    }
    Http::new(builder, credential)
}

fn credential(job: &Job, sources: &mut Sources) -> Result<Option<Credential>> {
    let mut given = Vec::new();
    if let Some(basic) = &job.basic_auth {
        let user = sources.either("username", &basic.username, &basic.username_file)?;
        let password = sources.either("password", &basic.password, &basic.password_file)?;
        given.push(Credential::Basic(user.unwrap_or_default(), password));
    }
    if let Some(header) = &job.authorization {
        let secret =
            sources.either("credentials", &header.credentials, &header.credentials_file)?;
        let kind = header.kind.as_deref().unwrap_or("Bearer");
        given.push(Credential::header(kind, &secret.unwrap_or_default())?);
    }
    if let Some(token) =
        sources.either("bearer_token", &job.bearer_token, &job.bearer_token_file)?
    {
        given.push(Credential::header("Bearer", &token)?);
    }
    ensure!(given.len() <= 1, "give one of basic_auth, authorization and bearer_token");
    Ok(given.pop())
}

fn private_tls(
    authorities: &str,
    identity: Option<&str>,
    name: Option<&str>,
) -> Result<ClientConfig> {
    let certificates = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let trusted: Result<Vec<_>, _> = certificates(authorities);
    let (trusted, mut roots) = (trusted.ok().context("ca is not PEM")?, RootCertStore::empty());
    roots.add_parsable_certificates(trusted.iter().cloned());
    let chain =
        WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider()).build();
    let chain = chain.context("ca holds no certificate")?;
    let name = name.map(|name| name.to_owned().try_into()).transpose().context("server_name")?;
    let builder = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { chain, trusted, name }));
    let Some(identity) = identity else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(identity.as_bytes()).ok().context("key is not PEM")?;
    Ok(builder
        .with_client_auth_cert(certificates(identity).ok().context("cert is not PEM")?, key)?)
}

/// Verifies as Go does: against `server_name` if there is one, and with a self-signed certificate
/// as its own authority.
#[derive(Debug)]
struct Verifier {
    chain: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
    name: Option<ServerName<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let name = self.name.as_ref().unwrap_or(host);
        match self.chain.verify_server_cert(own, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks what it makes as an authority. The dates have been checked
            // by the time that this is objected to, and the name has not.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if format!("{cause:?}").contains("CaUsedAsEndEntity")
                    && self.trusted.contains(own) =>
            {
                verify_server_name(&own.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chain.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chain.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chain.supported_verify_schemes()
    }
}
