//! Live transcripts: the text, tool calls and usage of a run's agents, in order of arrival.
//!
//! A transcript is kept in files beside the log and is never part of it. It is redacted and bounded
//! in size, and it is not synced: a failed write loses events and never fails a turn.

mod allowance;
mod event;
mod reader;
mod segments;
mod store;

use std::path::{Path, PathBuf};

use orgrun_core::{Code, RequiredTasks, Summary, TurnRef};
use orgrun_store::StoreError;

pub use event::{TranscriptEntry, TranscriptEvent};
pub use reader::{TranscriptPage, TranscriptQuery};
pub(crate) use store::{EventSource, TranscriptStore};

use crate::{Error, Run, Turn};

/// The default [`transcript_directory`](crate::Options::transcript_directory) in a data directory.
pub fn get_transcript_directory(data_directory: &Path) -> PathBuf {
    data_directory.join("orgrun-turns").join("transcripts")
}

impl Turn {
    /// Appends `event` to the run's transcript.
    pub fn append_transcript(&self, event: TranscriptEvent) {
        let input = self.input();
        let source = EventSource {
            instance: &input.instance,
            turn: input.turn,
            member: &input.agent,
            task: input.task.as_ref().map(|task| &task.id),
        };
        self.run.write_transcript_event(&source, event);
    }
}

impl Run {
    /// Appends the events of a remote turn to the transcript. It counts as progress, and is refused
    /// once the turn has ended.
    pub async fn append_transcript(
        &self,
        turn: TurnRef,
        events: Vec<TranscriptEvent>,
    ) -> Result<(), Error> {
        let id = turn.turn;
        let origin = self.visit(
            |_| RequiredTasks::Current,
            move |machine, now| {
                machine.renew_lease(&turn, true, now)?;
                let state = machine.state();
                let (member, task) = state.get_running_turn_subject(id).ok_or_else(|| {
                    Code::StaleTurn.with_message(format!("{id} has ended. Stop working on it."))
                })?;
                Ok::<_, Error>((state.instance().clone(), member.clone(), task.cloned()))
            },
        );
        let (instance, member, task) = origin.await??;
        let source =
            EventSource { instance: &instance, turn: id, member: &member, task: task.as_ref() };
        events.into_iter().for_each(|event| self.write_transcript_event(&source, event));
        Ok(())
    }

    /// Reads the next entries that match `query`. The page is empty only at the transcript's end.
    pub async fn read_transcript(&self, query: TranscriptQuery) -> Result<TranscriptPage, Error> {
        let instance =
            self.read_state(RequiredTasks::Current, |state, _| state.instance().clone()).await?;
        let Some(store) = &self.host.transcripts else { return Ok(TranscriptPage::default()) };
        let directory = store.get_instance_directory(&self.id, &instance);
        let page = tokio::task::spawn_blocking(move || reader::read_page(&directory, &query)).await;
        page.map_err(std::io::Error::other).flatten().map_err(|error| {
            StoreError::Io(format!("cannot read the transcript of run {}: {error}", self.id)).into()
        })
    }

    /// Sets `latest_action` in each running turn of `summary`.
    pub(crate) fn add_latest_actions(&self, summary: &mut Summary) {
        let Some(store) = &self.host.transcripts else { return };
        for agent in summary.coordinator.iter_mut().chain(&mut summary.members) {
            if let Some(turn) = &mut agent.turn {
                turn.latest_action = store.get_latest_action(&self.id, &agent.id, turn.id);
            }
        }
    }

    fn write_transcript_event(&self, source: &EventSource, event: TranscriptEvent) {
        if let Some(store) = &self.host.transcripts {
            let redactor = self.host.secrets.get_redactor(&self.id);
            store.append(&self.id, source, event, &redactor, self.host.options.clock.now());
        }
    }
}
