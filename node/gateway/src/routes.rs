//! Every path, with the role that it needs.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, Uri},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{MethodRouter, delete, get, post},
};
use twinmon_client::{Role, call::GetTopology};

use crate::query::views::http as views;
use crate::{Gateway, failure::Failure, metadata, metrics, query::api, write};

/// For probes, which hold no credential and learn nothing but up or down.
const ANYONE: Option<Role> = None;
const WRITE: Option<Role> = Some(Role::Write);
const READ: Option<Role> = Some(Role::Read);
const ADMIN: Option<Role> = Some(Role::Admin);

const GREETING: &str = "This is twinmon. Give Grafana this address as a Prometheus data source, \
                        and collectors /api/v1/write.\n";
const READY_TIME_MAX: Duration = Duration::from_secs(2);

pub(crate) fn router(gateway: Arc<Gateway>) -> Router {
    let routes: Vec<(&str, _, MethodRouter<_>)> = vec![
        ("/", ANYONE, get(GREETING)),
        ("/-/healthy", ANYONE, get("healthy\n")),
        ("/-/ready", ANYONE, get(ready)),
        ("/api/v1/write", WRITE, post(write::remote::remote_write)),
        ("/api/v1/import/prometheus", WRITE, post(write::prometheus_text)),
        ("/api/v1/import/graphite", WRITE, post(write::graphite)),
        ("/write", WRITE, post(write::influx::write)),
        ("/api/v2/write", WRITE, post(write::influx::write)),
        ("/query", WRITE, get(write::influx::query).post(write::influx::query)),
        ("/ping", ANYONE, get(write::influx::ping)),
        ("/health", ANYONE, get(write::influx::health)),
        ("/v1/metrics", WRITE, post(write::otlp::metrics)),
        ("/api/v1/otlp/v1/metrics", WRITE, post(write::otlp::metrics)),
        ("/api/v1/query", READ, get(api::instant).post(api::instant)),
        ("/api/v1/query_range", READ, get(api::range).post(api::range)),
        ("/api/v1/query_exemplars", READ, get(api::exemplars).post(api::exemplars)),
        ("/api/v1/series", READ, get(api::series).post(api::series)),
        ("/api/v1/labels", READ, get(api::label_names).post(api::label_names)),
        ("/api/v1/label/{name}/values", READ, get(api::label_values)),
        ("/api/v1/rules", READ, get(api::rules)),
        ("/api/v1/alerts", READ, get(api::alerts)),
        ("/api/v1/status/buildinfo", READ, get(api::build)),
        ("/api/v1/status/tsdb", READ, get(api::tsdb)),
        ("/api/v1/views", READ, get(views::list)),
        ("/api/v1/views", ADMIN, post(views::apply)),
        ("/api/v1/views/{name}", READ, get(views::show)),
        ("/api/v1/views/{name}", ADMIN, delete(views::delete)),
        ("/api/v1/views/{name}/members", READ, get(views::members)),
        ("/api/v1/metadata", READ, get(metadata::list)),
        ("/metrics", READ, get(metrics::page)),
    ];
    let router = routes.into_iter().fold(Router::new(), |router, (path, role, handler)| {
        router.route(path, handler.layer(from_fn_with_state((gateway.clone(), path, role), guard)))
    });
    router.fallback(not_found).with_state(gateway)
}

async fn guard(
    State((gateway, route, role)): State<(Arc<Gateway>, &'static str, Option<Role>)>,
    request: Request,
    next: Next,
) -> Response {
    let response = match role.map_or(Ok(()), |role| gateway.trust.admit(request.headers(), role)) {
        Ok(()) => next.run(request).await,
        Err(failure) => failure.into_response(),
    };
    gateway.metrics.count_request(route, response.status());
    response
}

async fn ready(State(gateway): State<Arc<Gateway>>) -> Result<&'static str, Failure> {
    match tokio::time::timeout(READY_TIME_MAX, gateway.client.ask_any(GetTopology)).await {
        Ok(Ok(_)) => Ok("ready\n"),
        _ => Err(Failure::unavailable("not ready: no node answers")),
    }
}

async fn not_found(uri: Uri) -> Failure {
    Failure::new(StatusCode::NOT_FOUND, format!("there is nothing at {}", uri.path()))
}
