//! Waits for a request to terminate the process.

use std::io;

/// Installs handlers for SIGINT and SIGTERM, and returns a future that completes on either.
#[cfg(unix)]
pub(super) fn listen_for_termination() -> io::Result<impl Future<Output = ()> + Send> {
    use std::pin::pin;

    use futures_util::future::select;
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        select(pin!(interrupt.recv()), pin!(terminate.recv())).await;
    })
}

/// Installs a handler for Ctrl-C, and returns a future that completes on it.
#[cfg(windows)]
pub(super) fn listen_for_termination() -> io::Result<impl Future<Output = ()> + Send> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
