//! One request, from its first attempt to its answer or its deadline.
//!
//! Every attempt of a write carries the same id, so any number of them take effect once. After an attempt that may
//! have taken effect, the only error that a write can end with is `OUTCOME_UNKNOWN`. Nor does it go to another
//! table that has got the name since, which would not know its id.

mod give_up;

use super::RawTable;
use super::same_table::replaced;
use crate::raw::backoff::Backoff;
use crate::raw::connector::is_rejection;
use crate::raw::link::Attempt;
use crate::raw::locator::Lookup;
use crate::raw::routes::RegionRoute;
use crate::raw::telemetry::{RequestKind, RequestTrace, Telemetry};
use crate::raw::{AttemptError, ErrorSource, SILENCE_TIMEOUT, deadline_after, roll_call};
use bytes::Bytes;
use rangebase_proto::net::Rights;
use rangebase_proto::request::Kind;
use rangebase_proto::{Code, Error, Position, Result, TableSchema, response, write};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::{Instrument, Span};

/// How often a waiting call looks for a new leader once its server has fallen silent.
const LEADER_SEARCH_INTERVAL: Duration = Duration::from_millis(50);
/// How often it looks until then. A frozen leader is replaced after a second, and the call should know by then.
const SLOW_CALL_INTERVAL: Duration = Duration::from_millis(400);
/// Attempts that follow a failure at once, if they go to another server. So does one to a leader of a later term.
const QUICK_RETRIES: usize = 2;

pub(super) async fn dispatch(table: &RawTable, request: Kind) -> Result<response::Kind> {
    let is_write = matches!(request, Kind::Write(_));
    table.session.rights.require(if is_write { Rights::Write } else { Rights::Read })?;
    let started = Instant::now();
    let deadline = deadline_after(started, table.timeout);
    let begin = |telemetry: &Telemetry| telemetry.begin(RequestKind::of(&request), Some(table.name()), started);
    let mut call = DataCall {
        table,
        trace: table.session.telemetry.as_deref().map(begin),
        request,
        started,
        deadline,
        roll_call_at: deadline - roll_call::notice(table.timeout),
        failures: 0,
        backoff: Backoff::default(),
        lookup: None,
        maybe_applied_in: None,
        earlier: None,
    };
    let result = match call.trace.as_ref().and_then(RequestTrace::span) {
        Some(span) => Box::pin(call.run().instrument(span)).await,
        None => call.run().await,
    };
    let result = match result {
        Err(error) if call.maybe_applied_in.is_some() && error.code() != Code::OutcomeUnknown => {
            let unknown =
                || Error::new(Code::OutcomeUnknown, format!("the write may or may not have taken effect: {error}"));
            Box::pin(call.ask_former_table(&error)).await.ok_or_else(unknown)
        }
        result => result,
    };
    if let Some(trace) = call.trace.take() {
        trace.end(result.as_ref().err());
    }
    result
}

impl RawTable {
    /// The span for a task that makes requests on the caller's behalf, so that their spans become its children.
    pub(crate) fn caller_span(&self) -> Span {
        self.session.cache.masters.caller_span()
    }
}

/// The retry state of one request. The caller's future owns it.
struct DataCall<'a> {
    table: &'a RawTable,
    request: Kind,
    started: Instant,
    deadline: Instant,
    /// From then on the call finds out which servers are down, so that it can name them at its deadline.
    roll_call_at: Instant,
    trace: Option<RequestTrace>,
    failures: usize,
    backoff: Backoff,
    /// A look-up that is under way. The call never waits for it while it has a route to try.
    lookup: Option<Lookup>,
    /// The id of the table in which an attempt of this write may have taken effect, and its last known region there.
    maybe_applied_in: Option<(u64, Arc<RegionRoute>)>,
    /// A server's last answer, or else the last failure before the deadline. Either explains a timeout better than
    /// an attempt that was cut short.
    earlier: Option<Box<AttemptError>>,
}

/// Where one attempt goes.
struct AttemptTarget {
    schema: Arc<TableSchema>,
    place: OwnedPosition,
    region: Arc<RegionRoute>,
    replica: usize,
}

/// An owned [`Position`].
struct OwnedPosition {
    key: Bytes,
    before: bool,
}

impl OwnedPosition {
    fn of(request: &Kind, schema: &TableSchema) -> Self {
        let key = match request {
            Kind::Get(get) => schema.placement_key(&get.row),
            Kind::Write(write) => match &write.kind {
                Some(write::Kind::Mutation(mutation)) => schema.placement_key(&mutation.row),
                Some(write::Kind::DeleteRange(range)) => range.start.clone(),
                None => Bytes::new(),
            },
            Kind::Scan(scan) => {
                let (Position::At(key) | Position::Before(key)) = scan.position();
                return Self { key: Bytes::copy_from_slice(key), before: scan.reverse };
            }
            Kind::KeyFilter(build) => build.range.as_ref().map(|range| range.start.clone()).unwrap_or_default(),
        };
        Self { key, before: false }
    }

    fn position(&self) -> Position<'_> {
        if self.before { Position::Before(&self.key) } else { Position::At(&self.key) }
    }
}

impl AttemptTarget {
    fn address(&self) -> &str {
        &self.region.replicas[self.replica].link.address
    }
}

impl DataCall<'_> {
    async fn run(&mut self) -> Result<response::Kind> {
        // The rare paths are boxed to keep the future of an ordinary call small.
        loop {
            let target = match self.choose_target() {
                Ok(target) => target,
                Err(place) => {
                    Box::pin(self.find_route(&place)).await?;
                    continue;
                }
            };
            self.check_same_table(&target)?;
            let link = &target.region.replicas[target.replica].link;
            let heard_before = link.liveness.messages_heard();
            let usual = if self.any_replica_may_answer() { SILENCE_TIMEOUT } else { SLOW_CALL_INTERVAL };
            let timeout = if link.liveness.is_silent() { LEADER_SEARCH_INTERVAL } else { usual };
            let mut deposed = None;
            if let Some(trace) = &mut self.trace {
                trace.attempt(Some(target.region.id), &link.address);
                let server_id = target.region.replicas[target.replica].server_id;
                deposed = Some(target.region.last_leader()).filter(|&last| last != server_id);
            }
            let mut attempt = link.send(target.schema.id, self.table.name(), self.next_request());
            let slow_at = self.within(timeout);
            let outcome = match timeout_at(slow_at.min(self.roll_call_at), &mut attempt).await {
                Ok(outcome) => outcome,
                Err(_) => Box::pin(self.wait_long(attempt, &target, heard_before, slow_at)).await,
            };
            match outcome {
                Ok(answer) => {
                    if let Some(former_id) = deposed {
                        self.report_new_leader(former_id, &target);
                    }
                    return self.accept(target.schema.id).map(|()| answer);
                }
                Err(failure) => Box::pin(self.recover(failure, &target)).await?,
            }
        }
    }

    /// `former_id` was the last leader when the attempt began. So of many answers only the first reports the change, and
    /// a deposed leader's late answer none.
    #[cold]
    fn report_new_leader(&self, former_id: u64, target: &AttemptTarget) {
        if let Some(telemetry) = &self.table.session.telemetry
            && !self.any_replica_may_answer()
            && let Some(former) = target.region.replace_last_leader(former_id, target.replica)
        {
            telemetry.failover(Some((self.table.name(), target.region.id)), &former, target.address());
        }
    }

    /// A name can come to stand for another table, which knows neither the old one's write ids nor its placement.
    fn check_same_table(&self, target: &AttemptTarget) -> Result<()> {
        if self.maybe_applied_in.as_ref().is_some_and(|(table_id, _)| *table_id != target.schema.id) {
            return Err(replaced(self.table.name()));
        }
        self.table.pinned.as_ref().map_or(Ok(()), |pin| pin.check(&target.schema))
    }

    fn accept(&self, table_id: u64) -> Result<()> {
        let accepted = self.table.pinned.as_ref().map_or(Ok(()), |pin| pin.accept(table_id));
        accepted.map_err(|error| match self.request {
            Kind::Write(_) => Error::new(Code::OutcomeUnknown, format!("the write went to a new table: {error}")),
            _ => error,
        })
    }

    /// If the write ended with `error` because its table has lost the name, asks that table for its result. A renamed
    /// table gives that, and applies nothing. Not finding it proves nothing: an attempt may still be on its way, and
    /// the name may return.
    async fn ask_former_table(&self, error: &Error) -> Option<response::Kind> {
        let (table_id, region) = self.maybe_applied_in.as_ref()?;
        let mut may_answer =
            error.code() == Code::TableNotFound || self.table.locator.view(|view| view.schema.id != *table_id);
        let mut backoff = Backoff::default();
        while std::mem::take(&mut may_answer) {
            let (leader, count) = (region.leader(), region.replicas.len());
            for replica in (leader..leader + count).take_while(|_| Instant::now() < self.deadline) {
                let attempt =
                    region.replicas[replica % count].link.send(*table_id, self.table.name(), self.next_request());
                match timeout_at(self.within(2 * SILENCE_TIMEOUT), attempt).await {
                    Ok(Ok(answer)) => return self.accept(*table_id).ok().map(|()| answer),
                    Ok(Err(AttemptError { error, source: ErrorSource::Server })) => match error.code() {
                        Code::NotLeader | Code::Overloaded | Code::Unavailable => may_answer = true,
                        Code::WrongServer => {}
                        _ => return None,
                    },
                    _ => {}
                }
            }
            sleep_until(self.within(backoff.next_pause())).await;
        }
        None
    }

    fn within(&self, wait: Duration) -> Instant {
        self.deadline.min(Instant::now() + wait)
    }

    fn any_replica_may_answer(&self) -> bool {
        match &self.request {
            Kind::Get(get) => get.max_staleness_ms.is_some(),
            Kind::Scan(scan) => scan.max_staleness_ms.is_some(),
            Kind::Write(_) | Kind::KeyFilter(_) => false,
        }
    }

    fn next_request(&self) -> Kind {
        let mut request = self.request.clone();
        if let Kind::Write(write) = &mut request
            && let Some(id) = &mut write.id
        {
            id.age_ms = id.age_ms.saturating_add(self.started.elapsed().as_millis() as u64);
        }
        request
    }

    /// Fails with the place for which no route is known.
    fn choose_target(&self) -> Result<AttemptTarget, OwnedPosition> {
        let (schema, place, region) = self.table.locator.view(|view| {
            let place = OwnedPosition::of(&self.request, &view.schema);
            let region = view.routes.find(place.position()).cloned();
            (view.schema.clone(), place, region)
        });
        let Some(region) = region else { return Err(place) };
        let replica = if self.any_replica_may_answer() {
            let session = &self.table.session;
            // A scan keeps to one replica, which holds the store snapshot of a row that spans pages.
            let spread = matches!(self.request, Kind::Get(_)) && self.failures == 0;
            let rotation = if spread { region.next_turn() } else { session.salt ^ region.id as usize };
            let order = region.by_nearness(session.settings.zone.as_deref(), rotation);
            order[self.failures % order.len()]
        } else {
            region.leader()
        };
        Ok(AttemptTarget { schema, place, region, replica })
    }

    async fn find_route(&mut self, place: &OwnedPosition) -> Result<()> {
        let lookup = self.table.locator.look_up(&self.table.session.cache, place.position(), None);
        self.lookup = Some(lookup);
        self.await_lookup(self.roll_call_at).await?;
        if Instant::now() >= self.roll_call_at && self.choose_target().is_err() {
            self.table.session.cache.masters.call_roll();
        }
        self.await_lookup(self.deadline).await?;
        if self.choose_target().is_err() {
            let pause = self.backoff.next_pause();
            sleep_until(self.within(pause)).await;
        }
        if Instant::now() >= self.deadline {
            return Err(self.timed_out_without_route());
        }
        Ok(())
    }

    /// Waits for the look-up, if there is one, until `until`. Fails if the master refuses for good.
    async fn await_lookup(&mut self, until: Instant) -> Result<()> {
        let Some(lookup) = &self.lookup else { return Ok(()) };
        let Ok(result) = timeout_at(until, lookup.done.clone()).await else { return Ok(()) };
        // An older look-up may have missed a table that was created just before this call.
        let current = lookup.started >= self.started;
        self.lookup = None;
        match result {
            Err(error) if current && !error.is_retryable() => Err(error),
            _ => Ok(()),
        }
    }

    /// As [`Self::await_lookup`], for a call that has a route, and so can do without masters that reject this client.
    async fn await_refresh(&mut self, until: Instant) -> Result<()> {
        self.await_lookup(until).await.or_else(|error| if is_rejection(&error) { Ok(()) } else { Err(error) })
    }

    /// Waits for the attempt's outcome until `until`, and calls the roll when that falls due.
    async fn await_attempt(
        &self,
        attempt: &mut Attempt,
        target: &AttemptTarget,
        until: Instant,
    ) -> Option<Result<response::Kind, AttemptError>> {
        if let Ok(outcome) = timeout_at(until.min(self.roll_call_at), &mut *attempt).await {
            return Some(outcome);
        }
        self.call_roll_if_due(&target.region);
        timeout_at(until, attempt).await.ok()
    }

    /// Waits on for a slow answer. From `slow_at` it asks the other replicas and the master who leads now.
    async fn wait_long(
        &self,
        mut attempt: Attempt,
        target: &AttemptTarget,
        mut heard_before: u64,
        slow_at: Instant,
    ) -> Result<response::Kind, AttemptError> {
        if let Some(outcome) = self.await_attempt(&mut attempt, target, slow_at).await {
            return outcome;
        }
        let (locator, cache) = (&self.table.locator, &self.table.session.cache);
        let link = &target.region.replicas[target.replica].link;
        let began = Instant::now();
        loop {
            let heard = link.liveness.messages_heard();
            if heard == heard_before && !link.is_local() {
                link.liveness.mark_silent();
            }
            heard_before = heard;
            let move_on = if self.any_replica_may_answer() {
                // Each replica gets longer than the last, so that a read that is merely slow still ends.
                target.region.replicas.len() > 1 && began.elapsed() >= SILENCE_TIMEOUT * self.failures as u32
            } else {
                self.choose_target().map_or(true, |now| now.address() != target.address())
            };
            if move_on || Instant::now() >= self.deadline {
                let error = Error::unavailable(format!("the region server at {} does not answer", link.address));
                return Err(AttemptError { error, source: attempt.abandon() });
            }
            // A server that answers other calls is probably just busy, and probes would add to the load.
            let timeout = if link.liveness.is_silent() { LEADER_SEARCH_INTERVAL } else { SLOW_CALL_INTERVAL };
            if let Ok(now) = self.choose_target()
                && now.region.claim_probe(2 * timeout)
            {
                locator.probe_replicas(cache, now.schema.id, &now.region, now.replica, now.place.position());
                locator.look_up(cache, now.place.position(), Some(now.region.id));
            }
            if let Some(outcome) = self.await_attempt(&mut attempt, target, self.within(timeout)).await {
                return outcome;
            }
        }
    }

    /// Learns from a failed attempt and pauses before the next. Fails if there is to be none.
    async fn recover(&mut self, failure: AttemptError, target: &AttemptTarget) -> Result<()> {
        if matches!(self.request, Kind::Write(_))
            && (failure.may_have_taken_effect() || self.maybe_applied_in.is_some())
        {
            self.maybe_applied_in = Some((target.schema.id, target.region.clone()));
        }
        self.failures += 1;
        let AttemptError { mut error, source } = failure;
        if source == ErrorSource::Rejected {
            self.require_a_usable_replica(target).await?;
        } else if !error.is_retryable() {
            return Err(error);
        }
        self.call_roll_if_due(&target.region);
        let (locator, cache) = (&self.table.locator, &self.table.session.cache);
        let hint = error.route.take();
        let was_refused = self.earlier.as_ref().is_some_and(|earlier| earlier.source == ErrorSource::Server);
        if source == ErrorSource::Server || (!was_refused && Instant::now() < self.deadline) {
            self.earlier = Some(Box::new(AttemptError { error: error.clone(), source }));
        }
        hint.iter().for_each(|route| locator.learn_route(cache, route));
        let lost = error.code() == Code::WrongServer || source != ErrorSource::Server;
        if lost {
            target.region.mark_failed(target.replica);
        }
        let is_overloaded = error.code() == Code::Overloaded;
        let is_misnamed = error.code() == Code::WrongTable;
        if !is_overloaded
            && !is_misnamed
            && let Ok(now) = self.choose_target()
            && !self.any_replica_may_answer()
            && now.address() == target.address()
        {
            now.region.guess_another_leader(now.replica);
        }
        // An overloaded server may have been deposed without knowing it.
        if self.lookup.is_none()
            && (lost || is_misnamed || self.failures > QUICK_RETRIES)
            && (!is_overloaded || target.region.claim_probe(SILENCE_TIMEOUT))
        {
            self.lookup = Some(locator.look_up(cache, target.place.position(), Some(target.region.id)));
        }

        let is_promising = |next: AttemptTarget| {
            let has_new_leader = next.region.id == target.region.id && next.region.term > target.region.term;
            next.address() != target.address() && (self.failures <= QUICK_RETRIES || has_new_leader)
        };
        let pause = (!self.choose_target().is_ok_and(is_promising)).then(|| self.backoff.next_pause());
        let failure = AttemptError { error, source };
        if let Some(pause) = pause {
            let until = self.within(pause);
            self.await_refresh(until).await?;
            sleep_until(until).await;
        }
        if Instant::now() >= self.deadline {
            return Err(self.timed_out(&failure.error, &target.region));
        }
        if let Some(trace) = &self.trace {
            trace.retry(target.address(), &failure, pause.unwrap_or_default());
        }
        Ok(())
    }
}
