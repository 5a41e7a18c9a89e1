//! The current token, and the single refresh that all callers share.

use std::error::Error as StdError;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::error::BoxError;
use crate::time::Timestamp;
use crate::transport::limit_keys::AccountId;

const HOOK_TIMEOUT: Duration = Duration::from_secs(30);
/// The time without a refresh after one that failed or whose token was rejected.
const REFRESH_BACKOFF: Duration = Duration::from_secs(1);

pub(super) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Fetches the value of the `Authorization` header with a hook, and caches that value.
///
/// The hook runs for the first request, and again when a server rejects the value. It runs in a Tokio
/// task, once for all concurrent callers, for at most 30 s. Clones share the value.
///
/// ```
/// use tower_ballast::credentials::Credentials;
///
/// let credentials = Credentials::bearer(|| tokio::fs::read_to_string("/run/secrets/token"));
/// let layer = credentials.http_layer("https://api.example.com")?;
/// # Ok::<(), tower_ballast::ConfigError>(())
/// ```
#[doc(alias("auth", "token"))]
#[derive(Clone)]
pub struct Credentials(Arc<Shared>);

struct Shared {
    account_id: AccountId,
    hook: Box<dyn Fn() -> BoxFuture<Result<String, BoxError>> + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    latest: Option<Arc<Refresh>>,
    /// The last token that the hook returned. It may still be valid if `latest` has failed.
    last_token: Option<Token>,
    backoff_until: Timestamp,
}

/// The result of one run of the hook.
type Refresh = SetOnce<Result<HeaderValue, RefreshError>>;

/// A header value, with the refresh that returned it.
#[derive(Clone)]
pub(super) struct Token {
    pub(super) value: HeaderValue,
    refresh: Arc<Refresh>,
}

impl Token {
    pub(super) fn has_same_refresh(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.refresh, &other.refresh)
    }
}

impl Credentials {
    /// Creates credentials whose `hook` returns the whole header value, such as `token abc`.
    pub fn new<F, E>(hook: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self::with_prefix("", hook)
    }

    /// Creates credentials whose `hook` returns a token, which is sent as `Bearer <token>`.
    pub fn bearer<F, E>(hook: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self::with_prefix("Bearer ", hook)
    }

    fn with_prefix<F, E>(prefix: &'static str, hook: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let hook = Box::new(move || -> BoxFuture<_> {
            let future = hook();
            Box::pin(async move {
                match future.await.map_err(Into::into)?.trim() {
                    "" => Err("the hook returned an empty token".into()),
                    token => Ok(format!("{prefix}{token}")),
                }
            })
        });
        Self(Arc::new(Shared { account_id: AccountId::generate(), hook, state: Mutex::default() }))
    }

    /// Returns an ID that all clones share.
    pub(super) fn get_account_id(&self) -> AccountId {
        self.0.account_id
    }

    /// Returns the token for a first attempt. It waits only for the first token, because a rejection
    /// may concern one route while the token is valid for the others.
    pub(super) async fn get_token(&self) -> Result<Token, RefreshError> {
        let last_token = self.0.state.lock().last_token.clone();
        match last_token {
            Some(token) => Ok(token),
            None => self.refresh_token(None).await,
        }
    }

    /// Returns a token that is newer than `rejected`, and starts a refresh if there is none. During a
    /// backoff, returns the latest result instead.
    pub(super) async fn refresh_token(
        &self,
        rejected: Option<&Token>,
    ) -> Result<Token, RefreshError> {
        let refresh = self.get_or_start_refresh(rejected);
        let value = refresh.wait().await.clone()?;
        Ok(Token { value, refresh })
    }

    fn get_or_start_refresh(&self, rejected: Option<&Token>) -> Arc<Refresh> {
        let mut state = self.0.state.lock();
        if let Some(latest) = &state.latest {
            let is_rejected = rejected.is_some_and(|token| Arc::ptr_eq(&token.refresh, latest));
            let is_obsolete = is_rejected || latest.get().is_some_and(Result::is_err);
            if !is_obsolete || Timestamp::now() < state.backoff_until {
                return latest.clone();
            }
        }
        let refresh = state.latest.insert(Arc::default()).clone();
        drop(state);
        // A task outlives a cancelled caller, so a single-use refresh token is not lost.
        tokio::spawn(RefreshTask { credentials: self.clone(), refresh: refresh.clone() }.run());
        refresh
    }

    pub(super) fn start_backoff(&self) {
        self.0.state.lock().backoff_until = Timestamp::now() + REFRESH_BACKOFF;
    }

    async fn call_hook(&self) -> Result<HeaderValue, BoxError> {
        let text = tokio::time::timeout(HOOK_TIMEOUT, (self.0.hook)())
            .await
            .map_err(|_| format!("the hook did not finish within {HOOK_TIMEOUT:?}"))??;
        let mut value = HeaderValue::try_from(text)
            .map_err(|_| "the token contains a character that is invalid in a header")?;
        value.set_sensitive(true);
        Ok(value)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// Completes `refresh`, with an error if it is dropped before the hook returns.
struct RefreshTask {
    credentials: Credentials,
    refresh: Arc<Refresh>,
}

impl RefreshTask {
    async fn run(self) {
        self.complete(self.credentials.call_hook().await);
    }

    fn complete(&self, result: Result<HeaderValue, BoxError>) {
        match &result {
            Ok(value) => {
                let token = Token { value: value.clone(), refresh: self.refresh.clone() };
                self.credentials.0.state.lock().last_token = Some(token);
            }
            Err(_) => self.credentials.start_backoff(),
        }
        _ = self.refresh.set(result.map_err(|error| RefreshError(error.into())));
    }
}

impl Drop for RefreshTask {
    fn drop(&mut self) {
        if !self.refresh.initialized() {
            self.complete(Err("the hook panicked, or its runtime shut down".into()));
        }
    }
}

/// A failure of the hook of [`Credentials`]. Its `source()` is the hook's error.
#[derive(Clone, Debug)]
pub struct RefreshError(Arc<dyn StdError + Send + Sync>);

impl fmt::Display for RefreshError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("could not refresh the credentials")
    }
}

impl StdError for RefreshError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.0)
    }
}
