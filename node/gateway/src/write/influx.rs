//! InfluxDB's write routes, and the calls that its clients make around them.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Request, State},
    http::{StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::json;

use super::{parameter, parameters, write_plain};
use crate::{Gateway, failure::Failure, ingest::Format};

/// The InfluxDB whose write routes these are. Some clients parse it.
const VERSION: &str = "1.8.10";
const STATEMENT_BYTES_MAX: usize = 64 << 10;

/// `/write` and `/api/v2/write`. Databases, buckets and organisations are all one.
pub(crate) async fn write(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let answer = async {
        let format = Format::Influx { precision: parameter(request.uri(), "precision")? };
        let outcome = write_plain(gateway, format, request).await?;
        match &outcome.failure {
            // Quoted lines could hold the words on which Telegraf gives up retrying.
            Some(failure) if failure.status.is_server_error() => Err(failure.clone()),
            _ => outcome.answer().map_err(|Failure { status, message }| {
                Failure::new(status, format!("partial write: {message}"))
            }),
        }
    };
    answer.await.unwrap_or_else(in_json)
}

/// Telegraf creates its database before it writes.
pub(crate) async fn query(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let answer = gateway.bodies.read(body, STATEMENT_BYTES_MAX).await.and_then(|form| {
        let mut all = parameters(&head.uri).chain(form_urlencoded::parse(&form));
        let statement = all.find(|(name, _)| name == "q").unwrap_or_default().1.to_lowercase();
        match statement.split_whitespace().take(2).eq(["create", "database"]) {
            true => Ok(Json(json!({ "results": [{ "statement_id": 0 }] })).into_response()),
            false => Err(Failure::bad_request("no InfluxQL here; send PromQL to /api/v1/query")),
        }
    });
    answer.unwrap_or_else(in_json)
}

pub(crate) async fn ping(uri: Uri) -> Response {
    let version = [("x-influxdb-version", VERSION)];
    match parameters(&uri).any(|(name, value)| name == "verbose" && value == "true") {
        true => (version, Json(json!({ "version": VERSION }))).into_response(),
        false => (StatusCode::NO_CONTENT, version).into_response(),
    }
}

pub(crate) async fn health() -> Response {
    Json(json!({ "name": "twinmon", "status": "pass", "version": VERSION })).into_response()
}

/// With the keys of both versions. Telegraf retries any error that is not JSON, which is right only
/// for a refused credential, and those never get here.
fn in_json(failure: Failure) -> Response {
    let code = if failure.status.is_server_error() { "unavailable" } else { "invalid" };
    let body = json!({ "error": failure.message, "code": code, "message": failure.message });
    failure.with_body(Json(body))
}
