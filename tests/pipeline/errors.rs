//! Classification hooks and `CallError`.

use std::error::Error as StdError;
use std::fmt::{self, Debug};

use anyhow::Context;
use tower_ballast::{BoxError, CircuitState, Class, ErrorKind, Pipeline};

use crate::support::QueryError::{self, ConnectionReset, MissingRow};
use crate::support::create_pipeline;

#[track_caller]
fn assert_declined<E: Debug + 'static>(pipeline: &Pipeline, create_error: impl Fn() -> E) {
    for _ in 0..6 {
        let error = pipeline.run_blocking(|| Err::<(), _>(create_error())).unwrap_err();
        assert_eq!((error.class(), error.attempts()), (Class::Declined, 1));
    }
    assert_eq!(pipeline.breaker().state(), CircuitState::Closed);
}

#[test]
fn classify_receives_the_exact_error_type() {
    let pipeline = create_pipeline()
        .classify(QueryError::get_class)
        .classify(|_: &anyhow::Error| Class::Declined)
        .classify(|_: &u16| Class::Declined);
    assert_declined(&pipeline, || MissingRow);
    assert_declined(&pipeline, || anyhow::anyhow!("no such row"));
    assert_declined(&pipeline, || 404_u16);
}

#[test]
fn classify_error_searches_the_source_chain() {
    let pipeline = create_pipeline().classify_error(QueryError::get_class);
    assert_declined(&pipeline, || MissingRow);
    assert_declined(&pipeline, || anyhow::Error::from(MissingRow));
    assert_declined(&pipeline, || anyhow::Error::from(MissingRow).context("query"));
    assert_declined(&pipeline, || BoxError::from(MissingRow));
    assert_declined(&pipeline, || Box::<dyn StdError>::from(MissingRow));
    assert_declined(&pipeline, || std::io::Error::other(MissingRow));
}

#[test]
fn unclassified_errors_are_retried_and_open_the_breaker() {
    let pipeline = create_pipeline();
    let run = || pipeline.run_blocking(|| Err::<(), _>(MissingRow)).unwrap_err();
    for _ in 0..2 {
        let error = run();
        assert_eq!((error.attempts(), error.into_inner()), (3, Some(MissingRow)));
    }
    run();
    let rejection = run();
    assert_eq!((rejection.kind(), rejection.attempts()), (ErrorKind::CircuitOpen, 0));
    assert!(rejection.retry_after().is_some() && rejection.inner().is_none());
}

#[test]
fn question_mark_keeps_the_error_in_the_source_chain() {
    fn check_conversions<E>(create_error: impl Fn() -> E)
    where
        E: Debug + fmt::Display + Send + Sync + 'static,
    {
        let pipeline = create_pipeline().classify_error(QueryError::get_class);
        let run = || pipeline.run_blocking(|| Err::<(), _>(create_error()));
        let to_anyhow = || -> anyhow::Result<()> { Ok(run()?) };
        let to_box = || -> Result<(), BoxError> { Ok(run()?) };
        for error in [to_anyhow().unwrap_err(), anyhow::Error::from_boxed(to_box().unwrap_err())] {
            assert_eq!(error.root_cause().downcast_ref(), Some(&ConnectionReset));
            assert!(error.to_string().contains("3 attempts"), "{error}");
        }
    }
    check_conversions(|| ConnectionReset);
    check_conversions(|| BoxError::from(ConnectionReset));
    check_conversions(|| Err::<(), _>(ConnectionReset).context("query").unwrap_err());
}

#[test]
fn cyclic_source_chain_does_not_hang() {
    #[derive(Debug)]
    struct CyclicError;
    impl fmt::Display for CyclicError {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("cyclic")
        }
    }
    impl StdError for CyclicError {
        fn source(&self) -> Option<&(dyn StdError + 'static)> {
            Some(self)
        }
    }
    let result = create_pipeline().run_blocking(|| Err::<(), BoxError>(CyclicError.into()));
    assert_eq!(result.unwrap_err().attempts(), 3);
}

#[test]
fn error_text_omits_the_credentials_of_a_url() {
    let query = || Err::<(), _>("postgres://user:secret@db.test");
    let error = create_pipeline().run_blocking(query).unwrap_err();
    let text = format!("{error} {error:?}");
    assert!(text.contains("db.test") && !text.contains("secret"), "{text}");
}
