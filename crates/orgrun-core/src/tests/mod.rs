//! Tests that need the state's private fields. Tests of the public API are in the `orgrun` crate.

mod alerts;
mod differential;
mod findings;
mod impossible_events;
mod indexes;
mod paging;
mod reference_model;
mod task_phase;
mod turn_input;

use serde_json::Value;

use crate::{
    Call, Caller, Command, CommandResponse, Invocation, LogEntry, Machine, Reply, Request, Runner,
    State, Step, Team, Time, TurnEnd, TurnId,
};

/// A machine, its clock and its log.
struct TestRun {
    machine: Machine,
    now: Time,
    log: Vec<LogEntry>,
    call_count: usize,
}

impl TestRun {
    fn launch(team: Team) -> Self {
        let mut run = Self {
            machine: Machine::new(State::default(), Time(0)),
            now: Time(0),
            log: Vec::new(),
            call_count: 0,
        };
        run.step(Command::Launch { team: Box::new(team), instance: "i".into() });
        run.step(Command::Prepare(Ok(())));
        run
    }

    fn step(&mut self, command: Command) -> Step {
        let step = self.machine.step(command, self.now);
        self.log.extend(step.log_entry.clone());
        step
    }

    fn request(&mut self, caller: Caller, request: impl Into<Request>) -> Step {
        self.call_count += 1;
        let call = Call::new(
            caller,
            Some(self.call_count.to_string().into()),
            request.into(),
            &Default::default(),
            &[0; 32],
        );
        self.step(Command::Call(Box::new(call.unwrap())))
    }

    fn call(&mut self, caller: Caller, tool: &str, arguments: Value) -> Step {
        let Ok(Invocation::Write(call)) = Invocation::parse(tool, arguments) else {
            panic!("{tool} doesn't parse")
        };
        self.request(caller, *call)
    }

    /// Offers `runner` for one step only.
    fn poll(&mut self, agent: &str, runner: Runner) -> Step {
        self.machine.update_runner(&agent.into(), Some(runner), self.now).unwrap();
        let step = self.step(Command::Inspect);
        self.machine.update_runner(&agent.into(), None, self.now).unwrap();
        step
    }

    /// Calls any tool, and returns its result after checking the size of the reply.
    fn get_result(&mut self, caller: &Caller, tool: &str, arguments: Value) -> Value {
        let reply = match Invocation::parse(tool, arguments).unwrap() {
            Invocation::Read(query) => self.machine.state().execute_query(caller, &query),
            Invocation::Write(call) => match self.request(caller.clone(), *call).response {
                CommandResponse::Reply(reply) => reply,
                CommandResponse::Receipt(..) => panic!("{tool} was replayed"),
            },
        };
        let reply_bytes = serde_json::to_vec(&reply).unwrap().len();
        assert!(reply_bytes < 32 * 1024, "the reply of {tool} has {reply_bytes} bytes");
        reply.result.unwrap().value()
    }

    fn create_task(&mut self, id: &str, owner: &str) {
        let task = serde_json::json!({"id": id, "subject": "s", "owner": owner});
        self.get_result(&Caller::User, "task_create", task);
    }

    /// Starts a turn of `agent`, and returns its input and its identity as a caller.
    fn start_turn(&mut self, agent: &str) -> (std::sync::Arc<crate::TurnInput>, Caller) {
        let input = find_started_turn(self.poll(agent, Runner::InProcess)).unwrap();
        let caller = Caller::Turn(input.turn_ref());
        (input, caller)
    }

    fn get_turn_ref(&self, turn: TurnId) -> crate::TurnRef {
        self.machine.state().turn(turn).unwrap().turn
    }

    fn end_turn(&mut self, turn: TurnId, end: TurnEnd) -> Step {
        self.step(Command::EndTurn(self.get_turn_ref(turn), end))
    }
}

fn get_reply_code(step: &Step) -> &'static str {
    match &step.response {
        CommandResponse::Reply(Reply { result: Ok(_), .. }) => "ok",
        CommandResponse::Reply(Reply { result: Err(refusal), .. }) => refusal.code.as_str(),
        CommandResponse::Receipt(..) => "replayed",
    }
}

fn find_started_turn(step: crate::Step) -> Option<std::sync::Arc<crate::TurnInput>> {
    step.actions.into_iter().find_map(|action| match action {
        crate::Action::StartTurn(input) => Some(input),
        crate::Action::StopTurn(_)
        | crate::Action::ReleaseTurn(_)
        | crate::Action::StartJob(_)
        | crate::Action::CancelJob(_) => None,
    })
}
