//! Requests that did not succeed.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};

/// A status, and plain text that says why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    /// The sender should drop the request.
    pub(crate) fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// The sender should try again. Not 429, which Prometheus and Telegraf drop.
    pub(crate) fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// The response with `body` in place of the plain message.
    pub(crate) fn with_body(&self, body: impl IntoResponse) -> Response {
        let mut response = (self.status, body).into_response();
        let mut add =
            |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        // Messages quote what was sent, which a browser must not take for a page.
        add(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE => add(header::RETRY_AFTER, "1"),
            StatusCode::UNAUTHORIZED => add(header::WWW_AUTHENTICATE, "Basic realm=\"twinmon\""),
            _ => None,
        };
        response
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.with_body(format!("{}\n", self.message))
    }
}
