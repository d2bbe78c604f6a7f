//! The message form, the mail feed and the event feed.

use maud::{Html, html};
use orgrun::{Event, MailKind, Time};

use super::widgets::render_entry_time;
use crate::model::{PageModel, RenderMode};

pub fn render_mail_feed(model: &PageModel) -> Html {
    let is_disabled = model.mode == RenderMode::Historical || model.summary.status.is_final();
    html! {
        section.card id="mail" {
            header { h2 { "Messages" } }
            @if model.mode != RenderMode::Report {
                form id="compose" {
                    textarea id="text" name="text" rows="2" required placeholder="Write to an agent"
                        aria-label="Message" {}
                    select id="to" name="to" aria-label="To" {
                        @for agent in model.list_agents() { option { (agent.id) } }
                    }
                    button id="send" disabled[is_disabled] { "Send" }
                }
            }
            @if model.frame.mail.is_empty() { p.empty { "No messages yet." } } @else {
                ol.feed id="mail-feed" tabindex="0" aria-label="Messages, latest first" {
                    @for (sent_at, mail) in model.frame.mail.iter().rev() {
                        li id=(mail.id) {
                            p.meta {
                                b { (mail.from) " → " (mail.to) }
                                @if mail.kind != MailKind::Message {
                                    span { (mail.kind.as_str().replace('_', " ")) }
                                }
                                time { (model.format_time(*sent_at)) }
                            }
                            p.text { (mail.text) }
                        }
                    }
                }
            }
        }
    }
}

pub fn render_event_feed(model: &PageModel) -> Html {
    html! {
        section.card id="events" {
            header { h2 { "Latest events" } }
            ol.feed.events id="event-feed" tabindex="0" aria-label="Events, latest first" {
                @for (seq, time, event) in model.frame.events.iter().rev() {
                    li.current[*seq == model.summary.seq] {
                        (render_entry_time(model, *seq, *time))
                        span { (model.localize_time(event.to_string(), get_deadline(event))) }
                    }
                }
            }
        }
    }
}

/// Returns the time that the text of `event` contains, if any.
fn get_deadline(event: &Event) -> Option<Time> {
    match event {
        Event::TaskDelayed { until, .. }
        | Event::AgentDelayed { until, .. }
        | Event::RateLimitHit { until, .. } => Some(*until),
        _ => None,
    }
}
