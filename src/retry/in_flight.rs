//! The in-flight attempts of one call, and their spans. Only a hedged call has more than one.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::span::AttemptSpan;

pin_project! {
    /// A set of attempt futures. One is stored inline, so that only a hedged or traced call
    /// allocates.
    pub(super) struct InFlightAttempts<F> {
        #[pin]
        inline: Option<F>,
        extension: Option<Box<Extension<F>>>,
    }
}

/// The state that only a hedged or traced call needs.
struct Extension<F> {
    inline_number: u32,
    is_hedged: bool,
    /// The attempts that started while `inline` was occupied, each with its attempt number.
    hedges: Vec<(u32, Pin<Box<F>>)>,
    spans: Vec<AttemptSpan>,
}

impl<F: Future> InFlightAttempts<F> {
    #[inline(always)]
    pub(super) fn new(first: Option<F>, span: Option<AttemptSpan>) -> Self {
        Self { inline: first, extension: span.map(|span| Extension::new(1, vec![span])) }
    }

    pub(super) fn push(self: Pin<&mut Self>, attempt: F, number: u32, span: Option<AttemptSpan>) {
        let mut this = self.project();
        if this.inline.is_none() {
            this.inline.set(Some(attempt));
            this.extension.iter_mut().for_each(|extension| extension.inline_number = number);
        } else {
            let extension =
                this.extension.get_or_insert_with(|| Extension::new(number - 1, Vec::new()));
            extension.is_hedged = true;
            extension.hedges.push((number, Box::pin(attempt)));
        }
        if let Some(span) = span {
            this.extension
                .get_or_insert_with(|| Extension::new(number, Vec::new()))
                .spans
                .push(span);
        }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.inline.is_none()
            && self.extension.as_ref().is_none_or(|extension| extension.hedges.is_empty())
    }

    /// Removes and returns the span of attempt `number`.
    #[inline(always)]
    pub(super) fn take_span(self: Pin<&mut Self>, number: u32) -> Option<AttemptSpan> {
        let spans = &mut self.project().extension.as_mut()?.spans;
        let index = spans.iter().position(|span| span.number == number)?;
        Some(spans.remove(index))
    }

    /// Returns the spans of the attempts in flight, oldest first.
    pub(super) fn spans_mut(self: Pin<&mut Self>) -> &mut [AttemptSpan] {
        self.project().extension.as_mut().map_or(&mut [], |extension| &mut extension.spans)
    }

    /// Removes a completed attempt and returns its output, with its number if the call has been
    /// hedged. If the set is empty, returns `Pending` without registering the waker.
    #[inline(always)]
    pub(super) fn poll_next(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<(F::Output, Option<u32>)> {
        let mut this = self.project();
        let Some(extension) = this.extension else {
            return poll_inline(this.inline, cx).map(|outcome| (outcome, None));
        };
        extension.poll_next(this.inline.as_mut(), cx)
    }
}

/// Polls the attempt in `inline`, and removes it if it is complete.
#[inline(always)]
fn poll_inline<F: Future>(
    mut inline: Pin<&mut Option<F>>,
    cx: &mut Context<'_>,
) -> Poll<F::Output> {
    let poll = inline.as_mut().as_pin_mut().map_or(Poll::Pending, |attempt| attempt.poll(cx));
    if poll.is_ready() {
        inline.set(None);
    }
    poll
}

impl<F: Future> Extension<F> {
    #[cold]
    fn new(inline_number: u32, spans: Vec<AttemptSpan>) -> Box<Self> {
        Box::new(Self { inline_number, is_hedged: false, hedges: Vec::new(), spans })
    }

    /// Polls `inline` and then the hedges, each inside its span.
    #[cold]
    fn poll_next(
        &mut self,
        inline: Pin<&mut Option<F>>,
        cx: &mut Context<'_>,
    ) -> Poll<(F::Output, Option<u32>)> {
        let enter_span =
            |number| self.spans.iter().find(|span| span.number == number).map(AttemptSpan::enter);
        let entered = enter_span(self.inline_number);
        if let Poll::Ready(outcome) = poll_inline(inline, cx) {
            return Poll::Ready((outcome, self.is_hedged.then_some(self.inline_number)));
        }
        drop(entered);
        for index in 0..self.hedges.len() {
            let _entered = enter_span(self.hedges[index].0);
            if let Poll::Ready(outcome) = self.hedges[index].1.as_mut().poll(cx) {
                return Poll::Ready((outcome, Some(self.hedges.swap_remove(index).0)));
            }
        }
        Poll::Pending
    }
}
