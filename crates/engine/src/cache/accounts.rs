//! Keeps a plugin's [`Accounts`] in step with the pods. Transactions do not reach them.

use std::cell::RefCell;
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use stowage_framework::host::{Read, Stage};
use stowage_framework::{Accounts, Cluster, MemberState, Objects, QueueId, Refusal, Sharing, Standing};
use stowage_model::{Name, Pod, Uid};

use super::SchedulerCache;
use crate::guard::guard;
use crate::protocol::Time;
use crate::settings::Settings;

/// A pod as the accounts last heard of it.
#[derive(Clone)]
struct Filed {
    pod: Arc<Pod>,
    standing: Standing,
    queue: Option<QueueId>,
    reads: Vec<Read>,
}

/// The accounts, with what was read for them.
#[derive(Default)]
pub(super) struct Bookkeeper {
    stage: Option<Arc<dyn Sharing>>,
    /// Each profile's name, and whether it has the stage.
    profiles: Vec<(Name, bool)>,
    fallback_has_stage: bool,
    accounts: Option<Box<dyn Accounts>>,
    /// What was read to open the accounts; none if they must be opened again.
    opened_with: Option<Vec<Read>>,
    /// What was read to measure the cluster; none if it must be measured again.
    surveyed_with: Option<Vec<Read>>,
    filed: HashMap<Uid, Filed>,
    readers: HashMap<Read, HashSet<Uid>>,
    /// Pending pods that have changed queues.
    moved: Vec<Uid>,
    /// Grows with each change.
    version: u64,
}

/// What the accounts held before some pods were filed for a question from outside.
pub(crate) struct Supposition {
    before: Vec<(Uid, Option<Filed>)>,
    version: u64,
    moved: usize,
    alarm: Option<Time>,
}

impl Bookkeeper {
    pub fn new(settings: &Settings) -> Self {
        let stage_of = |profile: &stowage_framework::Profile| {
            profile.stages().iter().find_map(|enabled| match &enabled.stage {
                Stage::Sharing(stage) => Some(Arc::clone(stage)),
                _ => None,
            })
        };
        let profiles: Vec<_> = settings.profiles.iter().map(|it| (it.name().clone(), stage_of(it).is_some())).collect();
        Self {
            stage: settings.profiles.iter().find_map(stage_of),
            fallback_has_stage: settings.fallback_profile.is_some_and(|profile| profiles[profile].1),
            profiles,
            ..Self::default()
        }
    }

    pub fn entries(&self) -> usize {
        self.filed.len() + self.readers.len()
    }

    /// Whether there are accounts, or pods that have yet to hear that there are none any more.
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.accounts.is_some() || !self.moved.is_empty()
    }

    fn serves(&self, pod: &Pod) -> bool {
        let own = self.profiles.iter().find(|(name, _)| *name == pod.spec().scheduler_name);
        own.map_or(self.fallback_has_stage, |(_, has_stage)| *has_stage)
    }

    /// Changes the accounts. A panic leaves them as far as the plugin got.
    fn change<T>(&mut self, change: impl FnOnce(&mut dyn Accounts) -> T) -> Option<T> {
        let accounts = self.accounts.as_deref_mut()?;
        guard(|| change(accounts)).inspect_err(|panic| tracing::error!(?panic, "a plugin's accounts panicked")).ok()
    }

    fn forget_reads(&mut self, uid: &Uid, reads: &[Read]) {
        for read in reads {
            if self.readers.get_mut(read).is_some_and(|pods| pods.remove(uid) && pods.is_empty()) {
                self.readers.remove(read);
            }
        }
    }
}

impl SchedulerCache {
    /// The accounts, if there are queues. The caller must guard against a panic.
    #[inline]
    pub(crate) fn accounts(&self) -> Option<&dyn Accounts> {
        self.books.accounts.as_deref()
    }

    /// Asks the accounts something. A panic gives no answer.
    pub(crate) fn ask_accounts<T>(&self, ask: impl FnOnce(&dyn Accounts) -> T) -> Option<T> {
        let accounts = self.accounts()?;
        guard(|| ask(accounts)).ok()
    }

    /// Lends the accounts for a call that changes no figure.
    pub(crate) fn with_accounts<T>(&mut self, work: impl FnOnce(&mut dyn Accounts, Objects<'_>) -> T) -> Option<T> {
        self.books.change(|accounts| work(accounts, self.store.objects()))
    }

    /// Grows with each change to the accounts.
    pub(crate) fn accounts_version(&self) -> u64 {
        self.books.version
    }

    #[inline]
    pub(crate) fn queue_of(&self, uid: &Uid) -> Option<QueueId> {
        self.accounts()?;
        self.books.filed.get(uid)?.queue
    }

    /// Whether the queues let these pods start together.
    #[inline]
    pub(crate) fn admit(&self, unit: &[Arc<Pod>]) -> Result<(), Refusal> {
        let Some(accounts) = self.accounts() else { return Ok(()) };
        guard(|| accounts.admit(unit))
            .unwrap_or_else(|panic| Err(Refusal::Error(format!("a plugin panicked: {panic}"))))
    }

    /// Whether a pod in a queue might evict one of another.
    pub(crate) fn may_reclaim(&self, pod: &Pod) -> bool {
        !pod.spec().never_preempts
            && self.queue_of(&pod.uid).is_some()
            && self.ask_accounts(|accounts| accounts.may_reclaim(pod, self.store.objects())) == Some(true)
    }

    /// Whether the queues have changed, so that [`SchedulerCache::reopen_accounts`] is due.
    #[inline]
    pub(crate) fn has_stale_accounts(&self) -> bool {
        self.books.opened_with.is_none() && self.books.stage.is_some()
    }

    /// Opens new accounts, and files the placed pods and the `pending` ones in them.
    pub(crate) fn reopen_accounts<'p>(&mut self, pending: impl FnOnce() -> Vec<&'p Arc<Pod>>) {
        let Some(stage) = self.books.stage.clone() else { return };
        let reads = RefCell::default();
        let had_accounts = self.books.accounts.is_some();
        self.books.accounts = guard(|| stage.accounts(self.store.objects_into(&reads))).unwrap_or_else(|panic| {
            tracing::error!(?panic, "a plugin panicked while it read the queues");
            None
        });
        self.books.opened_with = Some(reads.take());
        if !had_accounts && self.books.accounts.is_none() {
            return;
        }
        self.books.surveyed_with = None;
        self.books.filed = HashMap::default();
        self.books.readers = HashMap::default();
        self.accounts_changed();

        let mut placed: Vec<_> = self.placed.values().map(|placed| Arc::clone(&placed.pod)).collect();
        placed.sort_unstable_by(|a, b| (a.created, &a.name, &a.uid).cmp(&(b.created, &b.name, &b.uid)));
        for pod in placed {
            self.account(&pod, self.state_of_bound(&pod));
        }
        for pod in pending() {
            self.account(pod, if pod.spec().gates.is_empty() { MemberState::Pending } else { MemberState::Gated });
            self.books.moved.push(pod.uid.clone());
        }
    }

    /// Has the accounts measure the cluster, if it has changed.
    #[inline]
    pub(crate) fn survey_for_accounts(&mut self) {
        if self.books.surveyed_with.is_none() && self.books.accounts.is_some() {
            let reads = RefCell::default();
            self.books.change(|accounts| accounts.survey(Cluster::new(&self.nodes, self.store.objects_into(&reads))));
            self.books.surveyed_with = Some(reads.take());
            self.accounts_changed();
        }
    }

    /// A pending pod whose queue may have changed. Each is given once.
    pub(crate) fn take_moved_pod(&mut self) -> Option<Uid> {
        self.books.moved.pop()
    }

    /// Files again whatever `read` was made for.
    pub(crate) fn refile_readers(&mut self, read: Read) {
        self.books.opened_with.take_if(|reads| reads.contains(&read));
        if self.books.accounts.is_none() {
            return;
        }
        self.books.surveyed_with.take_if(|reads| reads.contains(&read));
        if read == Read::clock() {
            self.accounts_changed();
        }
        let mut readers: Vec<_> = self.books.readers.remove(&read).into_iter().flatten().collect();
        readers.sort_unstable();
        for uid in readers {
            if let Some(Filed { pod, standing, .. }) = self.books.filed.get(&uid) {
                self.file(&Arc::clone(pod), *standing);
            }
        }
    }

    /// Files `pods` as waiting, whatever they are, until [`SchedulerCache::end_supposition`].
    pub(crate) fn suppose_waiting<'p>(&mut self, pods: impl Iterator<Item = &'p Arc<Pod>>) -> Supposition {
        let mut supposition = Supposition {
            before: Vec::new(),
            version: self.books.version,
            moved: self.books.moved.len(),
            alarm: self.store.clock().alarm(),
        };
        for pod in pods {
            if self.books.accounts.is_some() && self.books.serves(pod) {
                supposition.before.push((pod.uid.clone(), self.books.filed.get(&pod.uid).cloned()));
                self.file(pod, self.standing_of_pending(&pod.uid));
            }
        }
        supposition
    }

    pub(crate) fn end_supposition(&mut self, Supposition { before, version, moved, alarm }: Supposition) {
        for (uid, filed) in before.into_iter().rev() {
            match filed {
                Some(Filed { pod, standing, .. }) => self.file(&pod, standing),
                None => self.unfile(&uid),
            }
        }
        self.books.version = version;
        self.books.moved.truncate(moved);
        self.store.clock().restore_alarm(alarm);
    }

    /// Tells the accounts how far a pod has come.
    #[inline]
    pub(super) fn account(&mut self, pod: &Arc<Pod>, state: MemberState) {
        if self.books.accounts.is_none() || self.in_transaction() || !self.books.serves(pod) {
            return;
        }
        let standing = match state {
            MemberState::Pending => self.standing_of_pending(&pod.uid),
            MemberState::Terminating if pod.terminating => Standing::Terminating,
            MemberState::Terminating => Standing::BeingEvicted,
            _ if state.is_placed() => Standing::Placed,
            _ => return self.unfile(&pod.uid),
        };
        match self.books.filed.get_mut(&pod.uid).filter(|filed| filed.pod.template == pod.template) {
            Some(filed) => {
                filed.pod = Arc::clone(pod);
                filed.standing = standing;
                self.books.change(|accounts| accounts.update(pod, standing, self.store.objects()));
                self.accounts_changed();
            }
            None => self.file(pod, standing),
        }
    }

    /// Tells them that a pending pod has gained or lost its nomination.
    pub(super) fn account_nomination(&mut self, uid: &Uid) {
        let is_pending = |filed: &&Filed| matches!(filed.standing, Standing::Waiting | Standing::Nominated);
        if let Some(filed) = self.books.filed.get(uid).filter(is_pending) {
            self.account(&Arc::clone(&filed.pod), MemberState::Pending);
        }
    }

    #[inline]
    pub(super) fn unaccount(&mut self, uid: &Uid) {
        if self.books.accounts.is_some() && !self.in_transaction() {
            self.unfile(uid);
        }
    }

    /// What the nodes offer has changed.
    pub(super) fn outdate_survey(&mut self) {
        self.books.surveyed_with = None;
    }

    fn standing_of_pending(&self, uid: &Uid) -> Standing {
        if self.is_nominated(uid) { Standing::Nominated } else { Standing::Waiting }
    }

    fn file(&mut self, pod: &Arc<Pod>, standing: Standing) {
        let reads = RefCell::default();
        let books = &mut self.books;
        let queue = books.change(|accounts| accounts.file(pod, standing, self.store.objects_into(&reads))).flatten();
        let reads = reads.take();
        if let Some(old) = books.filed.remove(&pod.uid) {
            books.forget_reads(&pod.uid, &old.reads);
            if old.queue != queue {
                books.moved.push(pod.uid.clone());
            }
        }
        for read in &reads {
            books.readers.entry(*read).or_default().insert(pod.uid.clone());
        }
        books.filed.insert(pod.uid.clone(), Filed { pod: Arc::clone(pod), standing, queue, reads });
        self.accounts_changed();
    }

    fn unfile(&mut self, uid: &Uid) {
        if let Some(old) = self.books.filed.remove(uid) {
            self.books.forget_reads(uid, &old.reads);
            self.books.change(|accounts| accounts.remove(uid, self.store.objects()));
            self.accounts_changed();
        }
    }

    fn accounts_changed(&mut self) {
        self.books.version += 1;
        self.news.touches_accounts |= !self.is_explaining;
    }
}
