//! A service with an erased type, which any stack can contain and any task can call.

use tower::ServiceExt;
use tower::util::BoxCloneSyncService;
use tower_service::Service;

use crate::error::{BoxError, Error};

/// A boxed service that is `Clone + Send + Sync`. [`box_service`] creates one.
///
/// Its error type is [`Error`]. A stack over a service whose error type is [`BoxError`] cannot be held
/// across an `await` in a spawned task: the compiler reports "implementation of `From` is not general
/// enough".
pub type BoxedService<Req, Res> = BoxCloneSyncService<Req, Res, Error>;

/// Boxes `service`, which may be a whole stack or the service at the bottom of one.
///
/// Error hooks and [`Error::downcast_ref`] still find the error of `service`.
///
/// ```
/// use tower::{BoxError, Layer, ServiceExt, service_fn};
/// use tower_ballast::{BoxedService, RetryBudget, RetryBudgetLayer, RetryService, box_service};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), BoxError> {
/// let backend = service_fn(async |text: String| Ok::<u32, BoxError>(text.parse()?));
/// let service: RetryService<BoxedService<String, u32>> =
///     RetryBudgetLayer::new(RetryBudget::network()).layer(box_service(backend));
/// let task = tokio::spawn(async move { service.oneshot("7".into()).await });
/// assert_eq!(task.await??, 7);
/// # Ok(())
/// # }
/// ```
pub fn box_service<S, Req>(service: S) -> BoxedService<Req, S::Response>
where
    S: Service<Req, Error: Into<BoxError> + 'static, Future: Send + 'static>,
    S: Clone + Send + Sync + 'static,
    Req: 'static,
{
    BoxCloneSyncService::new(service.map_err(Error::from_inner))
}
