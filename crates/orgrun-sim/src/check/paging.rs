//! Checks the size of tool results, and that their pages concatenate to the complete text.

use orgrun::{Caller, Event, MailId, MailKind, Query, Receipt, Reply, State};
use serde::Deserialize;

use super::{CheckResult, ReferenceModel, Rule, ensure};

#[derive(Deserialize)]
struct InboxPage {
    mail: Vec<InboxEntry>,
}

#[derive(Deserialize)]
struct InboxEntry {
    id: MailId,
    text: String,
}

fn check_reply_size(tool: &str, reply: &Reply) -> CheckResult {
    let byte_count = serde_json::to_vec(reply).map_or(usize::MAX, |json| json.len());
    ensure!(ResultSize, byte_count < 32 << 10, "a reply of {tool} has {byte_count} bytes");
    Ok(())
}

impl ReferenceModel {
    /// Checks the size of an agent's tool result in `events`, and that the turn has received the
    /// whole text of each message that they mark as shown.
    pub(super) fn check_tool_results(&mut self, events: &[Event]) -> CheckResult {
        for event in events {
            if let Event::CallAnswered { receipt } = event
                && let Receipt { turn: Some(turn), tool, result: Some(result), .. } = receipt
            {
                check_reply_size(tool, &Ok(result.clone()).into())?;
                if tool == "inbox_read" {
                    let page: InboxPage =
                        serde_json::from_str(result.as_str()).map_err(|error| {
                            Rule::ResultSize.build_violation(format!("inbox_read: {error}"))
                        })?;
                    let received = &mut self.get_running_turn(*turn)?.received_mail;
                    for entry in page.mail {
                        received.entry(entry.id).or_default().push_str(&entry.text);
                    }
                }
            }
        }
        let refusal = events.iter().find_map(|event| match event {
            Event::CallAnswered { receipt } => receipt.error.as_ref(),
            _ => None,
        });
        for event in events {
            let Event::MailShown { turn: turn_id, mail: mail_ids } = event else { continue };
            for id in mail_ids {
                let turn = self.get_running_turn(*turn_id)?;
                let (agent, received) = (turn.agent, turn.received_mail.remove(id));
                // A notice is shown with the current problems instead of its stored text.
                let is_complete = self.agents[agent].unread.iter().any(|mail| {
                    let is_quoted = || {
                        refusal.is_some_and(|refusal| refusal.message.contains(mail.text.as_str()))
                    };
                    let is_received =
                        |text: &String| mail.kind == MailKind::Notice || mail.text == *text;
                    mail.id == *id && (received.as_ref().is_some_and(is_received) || is_quoted())
                });
                ensure!(
                    ResultSize,
                    is_complete,
                    "{id} was marked as shown before {turn_id} received all of it"
                );
            }
        }
        Ok(())
    }
}

/// Reads each task that has notes page by page, and compares the concatenated text of its notes.
pub(super) fn check_task_pages(state: &State) -> CheckResult {
    for task in state.tasks().filter(|task| !task.notes.is_empty()) {
        let (mut cursor, mut received) = (Some(Query::FIRST_PAGE.into()), String::new());
        while cursor.is_some() {
            let reply =
                state.execute_query(&Caller::User, &Query::TaskGet { id: task.id.clone(), cursor });
            check_reply_size("task_get", &reply)?;
            let page = reply.result.unwrap_or_default().value();
            let notes = page["notes"].as_array().into_iter().flatten();
            received.extend(notes.filter_map(|note| note["text"].as_str()));
            cursor = page["next"].as_str().map(Into::into);
        }
        let expected: String = task.notes.iter().map(|note| note.text.as_str()).collect();
        ensure!(
            ResultSize,
            received == expected,
            "the pages of {} lack part of its notes",
            task.id
        );
    }
    Ok(())
}
