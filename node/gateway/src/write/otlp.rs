//! OTLP over HTTP, which is answered in the request's own encoding.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::json;
use twinmon_formats::{otlp_partial_success, otlp_status};

use super::{text_of, unsupported, write_plain};
use crate::{Gateway, ingest::Format};

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

pub(crate) async fn metrics(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let sent = text_of(request.headers(), header::CONTENT_TYPE);
    let (is_json, content_type) = match sent.split(';').next().map(str::trim) {
        Some(PROTOBUF) => (false, [(header::CONTENT_TYPE, PROTOBUF)]),
        Some(JSON) => (true, [(header::CONTENT_TYPE, JSON)]),
        _ => {
            let expected = format!("{PROTOBUF} or {JSON}");
            return unsupported("Content-Type", &sent, &expected).into_response();
        }
    };
    let mut failure = match write_plain(gateway, Format::Otlp { is_json }, request).await {
        Ok(outcome) if outcome.failure.is_none() => {
            let body = match (outcome.lost(), is_json) {
                (0, false) => Vec::new(),
                (0, true) => b"{}".to_vec(),
                (lost, false) => otlp_partial_success(lost, &outcome.complaint().message),
                (lost, true) => {
                    let (lost, message) = (lost.to_string(), outcome.complaint().message);
                    let partial = json!({ "rejectedDataPoints": lost, "errorMessage": message });
                    json!({ "partialSuccess": partial }).to_string().into_bytes()
                }
            };
            return (content_type, outcome.refused_header(), body).into_response();
        }
        Ok(outcome) => outcome.complaint(),
        Err(failure) => failure,
    };
    if failure.status.is_server_error() {
        // After a 500, exporters drop their data.
        failure.status = StatusCode::SERVICE_UNAVAILABLE;
    }
    let body = match is_json {
        true => json!({ "message": failure.message }).to_string().into_bytes(),
        false => otlp_status(&failure.message),
    };
    failure.with_body((content_type, body))
}
