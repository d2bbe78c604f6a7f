//! A reference implementation of the rules that shares no code with the core and has no indexes.
//!
//! It has no mail, and advances time by whole hours, which exceed every backoff.

pub const MEMBERS: [&str; 3] = ["w", "dev1", "dev2"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    pub id: String,
    pub status: &'static str,
    pub priority: u8,
    pub owner: Option<&'static str>,
    pub eligible: Vec<&'static str>,
    pub depends_on: Vec<String>,
    pub replaced_by: Option<String>,
    pub failed_by: Vec<&'static str>,
    pub failures: usize,
    pub is_delayed: bool,
    pub reminder: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub queue: Vec<String>,
    /// The turn's task, its claim on that task, and whether the turn is a reminder.
    pub turn: Option<(String, TaskClaim, bool)>,
    pub failures: usize,
    pub is_delayed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskClaim {
    Holding,
    Settled,
    Lost,
}

#[derive(Clone, Debug)]
pub struct NewTask {
    pub task: Task,
    pub replaces: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Edit {
    Create(Vec<NewTask>),
    Update {
        id: String,
        priority: Option<u8>,
        owner: Option<Option<&'static str>>,
        add: Option<String>,
        remove: Option<String>,
    },
    Cancel(String),
    Reassign(String, &'static str),
}

#[derive(Clone, Debug, Default)]
pub struct ReferenceModel {
    pub tasks: Vec<Task>,
    pub members: [Member; 3],
    pub working: bool,
    pub paused: bool,
    pub generation: u64,
}

type CallResult = Result<(), &'static str>;

fn refuse_if(condition: bool, code: &'static str) -> CallResult {
    if condition { Err(code) } else { Ok(()) }
}

impl ReferenceModel {
    /// Applies `edit` to a copy, which replaces the model only if the graph is still valid.
    pub fn edit(&mut self, by: Option<usize>, edit: &Edit) -> CallResult {
        refuse_if(by.is_some_and(|member| self.members[member].turn.is_none()), "stale_turn")?;
        refuse_if(by.is_some_and(|member| member != 0), "not_writer")?;
        refuse_if(self.paused && (by.is_some() || !self.working), "run_not_accepting")?;
        let mut copy = self.clone();
        match edit {
            Edit::Create(new) => copy.create(new)?,
            Edit::Update { id, priority, owner, add, remove } => {
                refuse_if(copy.find_open_task(id)?.status == "in_progress", "task_in_progress")?;
                refuse_if(
                    add.iter().chain(remove).any(|id| copy.find_task(id).is_none()),
                    "unknown_task",
                )?;
                let [add, remove] =
                    [add, remove].map(|id| id.as_ref().map(|id| copy.resolve_replacement(id)));
                let task = copy.find_open_task(id)?;
                task.priority = priority.unwrap_or(task.priority);
                task.reminder &= owner.is_none_or(|owner| owner == task.owner);
                task.owner = owner.unwrap_or(task.owner);
                task.depends_on.retain(|id| Some(id) != remove.as_ref());
                task.depends_on.extend(add.filter(|id| !task.depends_on.contains(id)));
            }
            Edit::Cancel(id) => copy.revoke_claim(id, "cancelled")?,
            Edit::Reassign(id, owner) => {
                copy.revoke_claim(id, "pending")?;
                copy.find_open_task(id)?.owner = Some(owner);
            }
        }
        refuse_if(
            copy.tasks.iter().any(|task| copy.has_path(task, &task.id, copy.tasks.len())),
            "dependency_cycle",
        )?;
        *self = copy;
        Ok(())
    }

    fn create(&mut self, new: &[NewTask]) -> CallResult {
        refuse_if(new.iter().any(|new| self.find_task(&new.task.id).is_some()), "task_exists")?;
        for (new, old) in new.iter().filter_map(|new| Some((&new.task.id, new.replaces.as_ref()?)))
        {
            let task = self.tasks.iter_mut().find(|task| task.id == *old).ok_or("unknown_task")?;
            refuse_if(task.status == "completed" || task.replaced_by.is_some(), "task_terminal")?;
            task.replaced_by = Some(new.clone());
            self.revoke_claim(old, "cancelled").ok();
        }
        self.tasks.extend(new.iter().map(|new| new.task.clone()));
        for index in 0..self.tasks.len() {
            if self.tasks[index].status == "pending" {
                let resolved_ids: Vec<_> = self.tasks[index]
                    .depends_on
                    .iter()
                    .map(|id| self.resolve_replacement(id))
                    .collect();
                refuse_if(
                    resolved_ids.iter().any(|id| self.find_task(id).is_none()),
                    "unknown_task",
                )?;
                self.tasks[index].depends_on = resolved_ids;
            }
        }
        self.generation += u64::from(!self.working);
        self.working = true;
        Ok(())
    }

    pub fn start_turn(&mut self, member: usize) -> Option<String> {
        let (name, member_state) = (MEMBERS[member], &self.members[member]);
        if self.paused
            || member_state.turn.is_some()
            || member_state.is_delayed
            || member_state.failures > 3
        {
            return None;
        }
        let mut claimable: Vec<_> = self
            .tasks
            .iter()
            .filter(|task| self.can_start(task) && task.owner.is_none() && is_eligible(task, name))
            .collect();
        claimable.sort_by_key(|task| task.priority);
        let work: Vec<_> = member_state
            .queue
            .iter()
            .filter_map(|id| self.find_task(id))
            .chain(claimable)
            .collect();
        let reminder = work.first().filter(|task| task.reminder);
        let unattempted =
            work.iter().find(|task| member_state.failures > 0 && !task.failed_by.contains(&name));
        let id = reminder.or(unattempted).or(work.first())?.id.clone();
        let task = self.find_open_task(&id).unwrap();
        (task.status, task.owner) = ("in_progress", Some(name));
        let is_reminder = std::mem::take(&mut task.reminder);
        self.members[member].turn = Some((id.clone(), TaskClaim::Holding, is_reminder));
        Some(id)
    }

    pub fn settle(&mut self, member: usize, status: &'static str) -> CallResult {
        let (id, claim, _) = self.members[member].turn.as_mut().ok_or("stale_turn")?;
        refuse_if(*claim == TaskClaim::Lost, "stale_turn")?;
        refuse_if(*claim == TaskClaim::Settled, "task_terminal")?;
        *claim = TaskClaim::Settled;
        self.tasks.iter_mut().find(|task| task.id == *id).unwrap().status = status;
        Ok(())
    }

    pub fn end_turn(&mut self, member: usize, outcome: &str) {
        if outcome == "completed" {
            self.settle(member, "completed").ok();
        }
        let Some((id, claim, is_reminder)) = self.members[member].turn.take() else { return };
        let (name, is_holding) = (MEMBERS[member], claim == TaskClaim::Holding);
        let failed = outcome == "failed" || is_holding && is_reminder;
        let (member_state, task) =
            (&mut self.members[member], self.tasks.iter_mut().find(|task| task.id == id).unwrap());
        if failed {
            member_state.failures += 1;
            member_state.is_delayed = true;
            task.failed_by.push(name);
        } else if is_holding {
            task.reminder = true;
            member_state.queue.insert(0, id);
        } else {
            member_state.failures = 0;
        }
        if is_holding {
            task.status = "pending";
            if failed && MEMBERS.iter().any(|other| *other != name && is_eligible(task, other)) {
                task.owner = None;
            }
        }
        // A stale turn's failure counts against its member, and not against the task.
        if failed && is_holding {
            task.failures += 1;
            task.is_delayed = task.failures > 1;
        }
    }

    pub fn advance_one_hour(&mut self) {
        self.members.iter_mut().for_each(|member| member.is_delayed = false);
        self.tasks.iter_mut().for_each(|task| task.is_delayed = false);
    }

    /// Updates the queues and the run's status, as the watchdog does after every command.
    pub fn run_watchdog(&mut self) {
        for (member, name) in MEMBERS.into_iter().enumerate() {
            let ready_ids: Vec<_> = self
                .tasks
                .iter()
                .filter(|task| self.can_start(task) && task.owner == Some(name))
                .map(|task| task.id.clone())
                .collect();
            let queue = &mut self.members[member].queue;
            queue.retain(|id| ready_ids.contains(id));
            queue
                .extend(ready_ids.into_iter().filter(|id| !queue.contains(id)).collect::<Vec<_>>());
        }
        let is_idle = self.tasks.iter().all(|task| !task.is_open())
            && self.members.iter().all(|member| member.turn.is_none());
        self.working &= self.paused || !is_idle;
    }

    fn can_start(&self, task: &Task) -> bool {
        let is_met = |id: &String| self.find_task(id).unwrap().status == "completed";
        task.status == "pending"
            && !task.is_delayed
            && task.failures < 5
            && task.depends_on.iter().all(is_met)
    }

    fn revoke_claim(&mut self, id: &str, status: &'static str) -> CallResult {
        let task = self.find_open_task(id)?;
        (task.status, task.reminder) = (status, false);
        for (_, claim, _) in self
            .members
            .iter_mut()
            .filter_map(|member| member.turn.as_mut())
            .filter(|(task, ..)| task == id)
        {
            *claim = TaskClaim::Lost;
        }
        Ok(())
    }

    fn find_task(&self, id: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.id == id)
    }

    fn find_open_task(&mut self, id: &str) -> Result<&mut Task, &'static str> {
        let task = self.tasks.iter_mut().find(|task| task.id == id).ok_or("unknown_task")?;
        refuse_if(!task.is_open(), "task_terminal").map(|()| task)
    }

    fn resolve_replacement(&self, id: &str) -> String {
        self.find_task(id)
            .and_then(|task| task.replaced_by.as_ref())
            .map_or(id.into(), |next| self.resolve_replacement(next))
    }

    fn has_path(&self, from: &Task, target_id: &str, max_length: usize) -> bool {
        let mut frontier = from.depends_on.clone();
        for _ in 0..max_length {
            if frontier.iter().any(|id| id == target_id) {
                return true;
            }
            frontier = frontier
                .iter()
                .flat_map(|id| self.find_task(id).unwrap().depends_on.clone())
                .collect();
            frontier.sort();
            frontier.dedup();
        }
        false
    }
}

impl Task {
    fn is_open(&self) -> bool {
        matches!(self.status, "pending" | "in_progress")
    }
}

fn is_eligible(task: &Task, member: &str) -> bool {
    task.eligible
        .iter()
        .any(|name| *name == "*" || *name == member || *name == "dev" && member.starts_with("dev"))
}
