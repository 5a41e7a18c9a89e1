//! Each form of a call runs in `tokio::spawn` and in an axum handler, with a closure that borrows data.

macro_rules! test_each_form {
    ($module:ident, $error:ty) => {
        mod $module {
            use axum::extract::State;
            use tower::ServiceExt;
            use tower_ballast::{EndpointPool, Pipeline};

            use crate::common::secs;

            async fn get_length(text: &str) -> Result<usize, $error> {
                tokio::task::yield_now().await;
                Ok(text.len())
            }

            async fn append_text(output: &mut String, text: &str) -> Result<usize, $error> {
                output.push_str(text);
                get_length(output).await
            }

            async fn run_each_form(pipeline: Pipeline) -> anyhow::Result<[usize; 6]> {
                let (text, mut output) = (String::from("abc"), String::from("de"));
                let borrowed = text.as_str();
                let pool = EndpointPool::new("pool", [("a", "four")]);
                let cached = pipeline.last_good::<&str, usize>(secs(1));
                Ok([
                    pipeline.run(|| get_length(&text)).await?,
                    pipeline.run(|| async { get_length(borrowed).await }).await?,
                    pipeline
                        .run_with(&mut output, async |output| append_text(output, borrowed).await)
                        .await?,
                    pipeline.run_on(&pool, |endpoint| get_length(endpoint)).await?,
                    pipeline.run_blocking(|| Ok::<_, $error>(borrowed.len()))?,
                    *cached.run("key", || get_length(borrowed)).await?.get(),
                ])
            }

            #[tokio::test]
            async fn each_form_runs_in_a_spawned_task() {
                let lengths = tokio::spawn(run_each_form(Pipeline::new("test"))).await.unwrap();
                assert_eq!(lengths.unwrap(), [3, 3, 5, 4, 3, 3]);
            }

            #[tokio::test]
            async fn each_form_runs_in_an_axum_handler() {
                async fn handle_request(State(pipeline): State<Pipeline>) -> String {
                    format!("{:?}", run_each_form(pipeline).await.unwrap())
                }
                let router = axum::Router::new()
                    .route("/", axum::routing::get(handle_request))
                    .with_state(Pipeline::new("test"));
                let response = router.oneshot(http::Request::new(String::new())).await.unwrap();
                let body = axum::body::to_bytes(response.into_body(), 100).await.unwrap();
                assert_eq!(body, "[3, 3, 5, 4, 3, 3]");
            }
        }
    };
}

test_each_form!(with_thiserror, crate::support::QueryError);
test_each_form!(with_anyhow, anyhow::Error);
test_each_form!(with_box_error, tower_ballast::BoxError);
