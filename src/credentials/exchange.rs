//! Sends a request with the current token, and once more if the server rejects that token.

use http::header::AUTHORIZATION;
use http::{HeaderMap, Request, StatusCode};
use http_body::Body;

use super::handle::{Credentials, RefreshError};
use crate::transport::limit_keys::AccountId;
use crate::transport::replay::Replay;

/// A request of one protocol, whose response is `Res`.
pub(super) trait Repeatable<Res>: Sized {
    /// Returns the request to send first, and a copy for a repetition if one is possible.
    fn split(self) -> (Self, Option<Self>);

    fn get_headers_mut(&mut self) -> &mut HeaderMap;

    /// Adds `id` to the extensions.
    fn with_account(self, id: AccountId) -> Self;

    fn is_token_rejected(response: &Res) -> bool;

    /// Returns whether this copy may be sent after the rejection `response`.
    fn try_claim(&self, response: &Res) -> bool;
}

/// Calls `send` once or twice. A request that has its own `Authorization` is sent unchanged.
pub(super) async fn send_authorized<Req: Repeatable<Res>, Res, E, F>(
    credentials: &Credentials,
    mut request: Req,
    mut send: impl FnMut(Req) -> F,
    convert_error: fn(RefreshError) -> E,
) -> Result<Res, E>
where
    F: Future<Output = Result<Res, E>>,
{
    if request.get_headers_mut().contains_key(AUTHORIZATION) {
        return send(request).await;
    }
    let token = credentials.get_token().await.map_err(convert_error)?;
    let (mut request, copy) = request.with_account(credentials.get_account_id()).split();
    request.get_headers_mut().insert(AUTHORIZATION, token.value.clone());
    let response = send(request).await?;
    if !Req::is_token_rejected(&response) {
        return Ok(response);
    }

    let refreshed = credentials.refresh_token(Some(&token)).await.map_err(convert_error)?;
    if refreshed.value == token.value {
        if !refreshed.has_same_refresh(&token) {
            credentials.start_backoff();
        }
        return Ok(response);
    }
    let Some(mut copy) = copy.filter(|copy| copy.try_claim(&response)) else { return Ok(response) };
    drop(response);
    copy.get_headers_mut().insert(AUTHORIZATION, refreshed.value);
    let response = send(copy).await?;
    if Req::is_token_rejected(&response) {
        credentials.start_backoff();
    }
    Ok(response)
}

impl<B: Body, ResBody> Repeatable<http::Response<ResBody>> for Request<Replay<B>> {
    fn split(self) -> (Self, Option<Self>) {
        let copy = Replay::rewind(&self);
        (self, Some(copy))
    }

    fn get_headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn with_account(mut self, id: AccountId) -> Self {
        self.extensions_mut().insert(id);
        self
    }

    fn is_token_rejected(response: &http::Response<ResBody>) -> bool {
        /// The gRPC status code UNAUTHENTICATED.
        const UNAUTHENTICATED: &str = "16";
        response.status() == StatusCode::UNAUTHORIZED
            || response.headers().get("grpc-status").is_some_and(|code| code == UNAUTHENTICATED)
    }

    fn try_claim(&self, _: &http::Response<ResBody>) -> bool {
        self.body().upload().is_none_or(|upload| upload.is_replayable()) && self.body().claim_body()
    }
}
