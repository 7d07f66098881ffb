//! The routes that take samples: each protocol's headers, and the answers that its senders expect.

use std::sync::Arc;

use axum::{
    extract::{Query, Request, State},
    http::{HeaderMap, HeaderName, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use twinmon_formats::{Options, Packing};
use twinmon_model::{Clock, Reason, SystemClock, Timestamp};

use crate::{
    Gateway,
    failure::Failure,
    ingest::{Format, Outcome, WRITE_BYTES_MAX, Write},
};

/// Prometheus remote write 1.0.
pub(crate) async fn remote_write(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
) -> Result<Response, Failure> {
    let content_type = text_of(request.headers(), header::CONTENT_TYPE);
    let mut parts = content_type.split(';').map(str::trim);
    let is_protobuf = matches!(parts.next(), Some("" | "application/x-protobuf"));
    let mut schemas = parts.filter_map(|part| part.strip_prefix("proto="));
    if !is_protobuf || schemas.any(|schema| schema.trim_matches('"') != "prometheus.writerequest") {
        let expected =
            "application/x-protobuf, holding a prometheus.WriteRequest (remote write 1.0)";
        return Err(unsupported("Content-Type", &content_type, expected));
    }
    let packing = packing(request.headers(), &[Packing::Snappy], "snappy")?;
    write(gateway, Format::RemoteWrite, packing, request).await.map_err(|failure| {
        match failure.status {
            // vmagent would send it again for ever after any other status.
            StatusCode::PAYLOAD_TOO_LARGE => Failure::bad_request(failure.message),
            _ => failure,
        }
    })
}

/// Prometheus text and OpenMetrics.
pub(crate) async fn prometheus_text(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
) -> Result<Response, Failure> {
    let content_type = text_of(request.headers(), header::CONTENT_TYPE);
    if content_type.contains("protobuf") {
        return Err(unsupported("Content-Type", &content_type, "text"));
    }
    let packing = packing(request.headers(), &[Packing::Plain, Packing::Gzip], "gzip or none")?;
    write(gateway, Format::Text { content_type }, packing, request).await
}

async fn write(
    gateway: Arc<Gateway>,
    format: Format,
    packing: Packing,
    request: Request,
) -> Result<Response, Failure> {
    let options = options(request.uri(), SystemClock.now())?;
    let body = gateway.bodies.read(request.into_body(), WRITE_BYTES_MAX).await?;
    answer(Write { format, packing, options, body }.run(gateway).await?)
}

fn answer(Outcome { receipt, failure }: Outcome) -> Result<Response, Failure> {
    let exemplars = receipt.refused.count(Reason::Exemplar);
    if failure.is_none() && receipt.refused.total() == exemplars {
        // Every sample is stored, but after a 400 the sender would count them all as lost.
        let refused =
            (exemplars > 0).then(|| [("x-twinmon-refused", format!("exemplar={exemplars}"))]);
        return Ok((StatusCode::NO_CONTENT, refused, ()).into_response());
    }
    let status = failure.as_ref().map_or(StatusCode::BAD_REQUEST, |failure| failure.status);
    // Prometheus logs only the first line, so all goes on one.
    let mut parts = Vec::from_iter(failure.map(|failure| failure.message));
    parts.extend(receipt.refused.to_string().lines().map(str::to_owned));
    parts.push(format!("{} kept", receipt.kept));
    Err(Failure::new(status, parts.join(". ")))
}

fn options(uri: &Uri, now: Timestamp) -> Result<Options, Failure> {
    let Query::<Vec<(String, String)>>(parameters) =
        Query::try_from_uri(uri).map_err(Failure::bad_request)?;
    let mut options = Options::new(now);
    for (name, value) in parameters {
        let applied = match &*name {
            "extra_label" => options.add_label(&value),
            "drop_label" => options.drop_label(&value),
            _ => Ok(()),
        };
        applied.map_err(|error| Failure::bad_request(format!("{name}={value:?}: {error}")))?;
    }
    Ok(options)
}

/// The packing that the request states, or else the first that is `allowed`.
fn packing(headers: &HeaderMap, allowed: &[Packing], expected: &str) -> Result<Packing, Failure> {
    match &*text_of(headers, header::CONTENT_ENCODING) {
        "" => Ok(allowed[0]),
        encoding => (Packing::from_encoding(encoding).filter(|packing| allowed.contains(packing)))
            .ok_or_else(|| unsupported("Content-Encoding", encoding, expected)),
    }
}

/// In lower case; empty if the header is absent.
fn text_of(headers: &HeaderMap, name: HeaderName) -> String {
    String::from_utf8_lossy(headers.get(name).map_or(&[], |value| value.as_bytes())).to_lowercase()
}

fn unsupported(header: &str, sent: &str, expected: &str) -> Failure {
    let message = format!("the {header} {sent:?} is not supported here; send {expected}");
    Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
}
