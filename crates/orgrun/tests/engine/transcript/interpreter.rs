//! Executes the commands of a transcript.

use std::sync::Arc;
use std::time::Duration;

use orgrun::replay::Moment;
use orgrun::store::MemoryLog;
use orgrun::{
    Agents, Caller, Control, Engine, Event, Member, Poll, Reply, Run, Seq, Span, TaskSpec, Team,
    TurnEnd, TurnId, VirtualClock,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::agents::{AgentScripts, ScriptedAgent};
use super::why;
use crate::support::*;

pub struct Interpreter {
    engine: Engine,
    log: MemoryLog,
    clock: Arc<VirtualClock>,
    run: Run,
    scripts: Arc<Mutex<AgentScripts>>,
    printed_seq: Seq,
    /// If not empty, only events whose type begins with one of these prefixes are printed.
    event_prefixes: Vec<String>,
    call_count: usize,
}

impl Interpreter {
    /// `team coordinator ada bob:writer:role=dev:links=ada:provider=p`
    pub async fn launch(arguments: &str) -> Self {
        let mut team = Team::new("t");
        for argument in arguments.split(' ') {
            let mut parts = argument.split(':');
            let mut member = Member::new(parts.next().unwrap());
            for part in parts {
                match part.split_once('=') {
                    Some(("role", role)) => member.role = Some(role.into()),
                    Some(("links", link)) => member.links.push(link.into()),
                    Some(("provider", provider)) => member.provider = Some(provider.into()),
                    _ => member.writer = part == "writer",
                }
            }
            team = if argument == "coordinator" {
                team.with_coordinator()
            } else {
                team.member(member)
            };
        }
        let (engine, log, clock) = start_virtual_engine().await;
        let run = engine.launch(team, Agents::new()).await.unwrap();
        Self {
            printed_seq: get_last_seq(&run).await,
            engine,
            log,
            clock,
            run,
            scripts: Arc::default(),
            event_prefixes: Vec::new(),
            call_count: 0,
        }
    }

    pub async fn run_command(&mut self, command: &str) -> String {
        let (is_quiet, command) =
            command.strip_prefix("quietly ").map_or((false, command), |rest| (true, rest));
        let mut output = self.execute_command(command).await;
        run_until_stalled().await;
        let entries = read_entries(&self.run).await;
        for entry in &entries[self.printed_seq as usize..] {
            let is_printed = |event: &&Event| match self.event_prefixes.as_slice() {
                [] => !matches!(event, Event::CallAnswered { .. } | Event::AgentCharged { .. }),
                event_prefixes => event_prefixes.iter().any(|kind| event.kind().starts_with(kind)),
            };
            for (index, event) in entry.events.iter().filter(is_printed).enumerate() {
                let stamp = if index == 0 {
                    format!("{} #{}", entry.at, entry.seq)
                } else {
                    " ".repeat(10 + entry.seq.to_string().len())
                };
                output += &format!("{stamp} {event}\n");
            }
        }
        self.printed_seq = entries.len() as Seq;
        output.extend(
            self.scripts
                .lock()
                .stop_signals
                .drain(..)
                .map(|agent| format!("{agent} was told to stop\n")),
        );
        why::assert_reasons_match(
            &self.run.history().state_at(Moment::Latest).await.unwrap(),
            self.engine.now(),
        );
        self.run.history().verify().await.unwrap();
        if is_quiet { String::new() } else { output }
    }

    async fn execute_command(&mut self, command: &str) -> String {
        let (verb, rest) = command.split_once(' ').unwrap_or((command, ""));
        let (name, detail) = rest.split_once(' ').unwrap_or((rest, ""));
        let span = || Duration::from(name.trim_start_matches('-').parse::<Span>().unwrap());
        match verb {
            // `agents ada,bob fails` sets their behavior, and attaches an in-process runner.
            "agents" => {
                self.scripts
                    .lock()
                    .behaviors
                    .extend(name.split(',').map(|agent| (agent.into(), detail.into())));
                self.attach_agents().await;
            }
            // `plan a b@ada c<a,b` creates tasks. Any member may claim a task without an `@owner`.
            "plan" => {
                return format_reply(
                    self.run
                        .request(
                            Caller::User,
                            None,
                            Control::Import { tasks: rest.split(' ').map(parse_task).collect() },
                        )
                        .await,
                );
            }
            "show" => {
                self.event_prefixes =
                    rest.split(' ').filter(|kind| *kind != "all").map(Into::into).collect()
            }
            "sleep" => tokio::time::sleep(span()).await,
            // Simulates a clock change or a suspend: the wall clock moves, and timers do not.
            "jump" => self
                .clock
                .jump(span().as_millis() as i64 * if name.starts_with('-') { -1 } else { 1 }),
            // Simulates a stopped process: timers fire late.
            "freeze" => tokio::time::advance(span()).await,
            "crash" => {
                self.engine.crash();
                run_until_stalled().await;
                self.scripts.lock().stop_signals.clear();
                self.log = self.log.crash(0);
                self.engine = start_engine(self.log.clone(), &self.clock).await;
                self.run = self.engine.run("t");
                self.attach_agents().await;
            }
            "poll" => {
                self.call_count += 1;
                let poll = Poll {
                    lease: detail.parse().ok(),
                    ..Poll::new(format!("poll-{}", self.call_count), Duration::ZERO)
                };
                let Some(input) = self.run.poll(name, poll).await.unwrap() else {
                    return "no turn\n".into();
                };
                self.scripts.lock().inputs.insert(name.into(), (*input).clone());
            }
            // `heartbeat ada 20` sends one heartbeat per minute for twenty minutes.
            "heartbeat" => {
                for _ in 0..detail.parse().unwrap_or(0) {
                    self.run.heartbeat(self.find_turn_ref(name).await).await.unwrap();
                    tokio::time::sleep(Duration::from_secs(60)).await;
                }
                return format!(
                    "running: {}\n",
                    self.run.heartbeat(self.find_turn_ref(name).await).await.unwrap()
                );
            }
            "end" => return self.end_turn(name, detail).await,
            "prompt" => {
                return self.scripts.lock().inputs[name]
                    .prompt()
                    .lines()
                    .map(|line| format!("| {line}").trim_end().to_owned() + "\n")
                    .collect();
            }
            "why" => {
                let reasons = self.run.why(None).await.unwrap();
                let command = |command: &Option<String>| {
                    command.iter().map(|command| format!("  $ {command}\n")).collect::<String>()
                };
                return reasons
                    .iter()
                    .map(|why| format!("{} {}\n{}", why.task, why.text, command(&why.command)))
                    .collect();
            }
            "status" => return self.format_status().await,
            "task" => {
                let task = call(&self.run, &Caller::User, "-", "task_get", json!({"id": name}))
                    .await
                    .result
                    .unwrap()
                    .value();
                return detail
                    .split(' ')
                    .map(|field| format!("{field}: {}\n", task[field]))
                    .collect();
            }
            "pause" => return self.send_control(Control::Pause { now: name == "now" }).await,
            "resume" => return self.send_control(Control::Resume {}).await,
            "archive" => return self.send_control(Control::Archive {}).await,
            "retry" => {
                return self
                    .send_control(Control::Retry { task: (!name.is_empty()).then(|| name.into()) })
                    .await;
            }
            "interrupt" => {
                return self
                    .send_control(Control::Interrupt { turn: self.find_turn_ref(name).await.turn })
                    .await;
            }
            "add" => return self.send_control(Control::AddMember(Member::new(name))).await,
            "policy" => drop(
                self.run
                    .perform(Control::Policy { changes: serde_json::from_str(rest).unwrap() })
                    .await
                    .unwrap(),
            ),
            // Anything else is `user TOOL JSON`, or `AGENT TOOL JSON` in that agent's latest turn.
            _ => {
                let caller = if verb == "user" {
                    Caller::User
                } else {
                    Caller::Turn(self.find_turn_ref(verb).await)
                };
                self.call_count += 1;
                let arguments = serde_json::from_str(detail).unwrap_or(Value::Null);
                return format_reply(
                    self.run
                        .call(
                            caller,
                            Some(format!("call-{}", self.call_count).into()),
                            name,
                            arguments,
                        )
                        .await,
                );
            }
        }
        String::new()
    }

    async fn attach_agents(&self) {
        let names: Vec<_> = self.scripts.lock().behaviors.keys().cloned().collect();
        let agents = names.into_iter().fold(Agents::new(), |agents, name| {
            agents.with(name, ScriptedAgent(self.scripts.clone()))
        });
        self.run.attach(agents).await.unwrap();
    }

    /// Returns the turn whose id is `name`, or else the latest turn of agent `name`.
    async fn find_turn_ref(&self, name: &str) -> orgrun::TurnRef {
        match name.parse::<TurnId>() {
            Ok(turn) => self
                .run
                .read_state(Default::default(), move |state, _| state.turn(turn).unwrap().turn)
                .await
                .unwrap(),
            Err(_) => self.scripts.lock().inputs[name].turn_ref(),
        }
    }

    async fn end_turn(&self, name: &str, outcome: &str) -> String {
        let end = match outcome {
            "completed" => TurnEnd::completed(format!("{name}'s output")),
            "failed" => TurnEnd::failed("it broke"),
            _ => TurnEnd::ok(),
        };
        let end_sender = self.scripts.lock().end_senders.remove(name);
        match end_sender {
            Some(end_sender) => end_sender.send(end).map(|()| String::new()).unwrap(),
            None => format_reply(self.run.end_turn(self.find_turn_ref(name).await, end).await),
        }
    }

    async fn send_control(&self, control: Control) -> String {
        format_reply(self.run.request(Caller::User, None, control).await)
    }

    async fn format_status(&self) -> String {
        let view = self.run.view().await.unwrap();
        let (run, tasks) = (
            &view.summary,
            view.tasks.iter().take(12).map(|task| format!("{} {}", task.id, task.status)),
        );
        let agents = run
            .coordinator
            .iter()
            .chain(&run.members)
            .map(|agent| format!("{} {} ({})", agent.id, agent.state, agent.turns));
        let needs: String = run
            .needs_user
            .iter()
            .map(|need| format!("needs: {}\n  $ {}\n", need.text, need.command))
            .collect();
        format!(
            "{}, {}; generation {}, {} turns, {} commits\nagents: {}\ntasks: {}\n{needs}",
            run.status,
            run.standing,
            run.generation,
            run.turns_started,
            run.seq,
            Vec::from_iter(agents).join(", "),
            Vec::from_iter(tasks).join(", ")
        )
    }
}

fn parse_task(argument: &str) -> TaskSpec {
    let (argument, after) = argument.split_once('<').unwrap_or((argument, ""));
    let (id, owner) =
        argument.split_once('@').map_or((argument, None), |(id, owner)| (id, Some(owner)));
    let task =
        TaskSpec::new(id, id.to_uppercase()).after(after.split(',').filter(|id| !id.is_empty()));
    owner.map_or(task.clone(), |owner| task.owned_by(owner))
}

fn format_reply(reply: Result<Reply, orgrun::Error>) -> String {
    match reply.unwrap().result {
        Ok(result) => format!("ok {result}\n"),
        Err(refusal) => format!("{}: {refusal}\n", refusal.code),
    }
}
