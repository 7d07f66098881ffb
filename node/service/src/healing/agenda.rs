//! When a node heals, and why. Nothing here does I/O or reads a clock.

use std::time::Duration;

use tokio::time::Instant;
use twinmon_checker::IN_FLIGHT;
use twinmon_model::TimeRange;
use twinmon_wire::{
    CallError,
    call::{Cause, Missed},
};

/// Finds what no client lived to report.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(300);
/// By then the minute in which the node started is no longer in flight.
const FOLLOW_UP: Duration = IN_FLIGHT.saturating_add(Duration::from_secs(60));
/// The least pause between rounds, in which a fleet's reports of missed copies gather.
const PAUSE: Duration = Duration::from_secs(1);
/// The pause after a failure that will not pass by itself, such as a wrong clock.
const FAILURE_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Agenda {
    is_start_owed: bool,
    follow_up_at: Option<Instant>,
    missed: Option<Missed>,
    /// The losses that the store has.
    damage: Vec<TimeRange>,
    /// When to try to mend them, and how long to wait if that leaves some.
    damage_turn: (Instant, Duration),
    routine_at: Instant,
    not_before: Instant,
}

impl Agenda {
    /// The agenda of a node that has just begun to take writes beside a twin.
    pub(super) fn new(now: Instant) -> Self {
        Self {
            is_start_owed: true,
            follow_up_at: Some(now + FOLLOW_UP),
            missed: None,
            damage: Vec::new(),
            damage_turn: (now, PAUSE),
            routine_at: now + ROUTINE_INTERVAL,
            not_before: now,
        }
    }

    pub(super) fn observe(&mut self, now: Instant, missed: Option<Missed>, damage: Vec<TimeRange>) {
        if let Some(missed) = missed {
            missed.add_to(&mut self.missed);
        }
        if damage != self.damage {
            (self.damage, self.damage_turn) = (damage, (now, PAUSE));
        }
    }

    /// Takes in that the node is on record as having missed writes.
    pub(super) fn owe_start(&mut self) {
        self.is_start_owed = true;
    }

    /// Why the node may lack samples.
    pub(super) fn pending(&self) -> Option<Cause> {
        let causes = [
            (self.is_start_owed, Cause::Start),
            (self.missed.is_some(), Cause::Missed),
            (!self.damage.is_empty(), Cause::Damage),
        ];
        causes.into_iter().find(|(holds, _)| *holds).map(|(_, cause)| cause)
    }

    /// The round to run now, if any. A routine one needs both twins to be taking writes.
    pub(super) fn due(&self, now: Instant, are_both_enabled: bool) -> Option<(Cause, TimeRange)> {
        if now < self.not_before {
            None
        } else if self.is_start_owed || self.follow_up_at.is_some_and(|at| at <= now) {
            Some((Cause::Start, TimeRange::ALL))
        } else if !self.damage.is_empty() && self.damage_turn.0 <= now {
            Some((Cause::Damage, TimeRange::ALL))
        } else if are_both_enabled && self.routine_at <= now {
            Some((Cause::Routine, TimeRange::ALL))
        } else {
            self.missed.map(|missed| (Cause::Missed, missed.range))
        }
    }

    /// Takes in the end of a round. Nothing may have been observed since it `began`.
    pub(super) fn finish(
        &mut self,
        cause: Cause,
        (began, now): (Instant, Instant),
        error: Option<&CallError>,
    ) {
        self.not_before = now
            + match error {
                Some(error) if !error.is_retryable() => FAILURE_PAUSE,
                _ => PAUSE,
            };
        match cause {
            Cause::Routine => self.routine_at = now + ROUTINE_INTERVAL,
            _ if error.is_some() => {}
            Cause::Missed => self.missed = None,
            Cause::Start | Cause::Damage | Cause::Asked => {
                (self.is_start_owed, self.missed) = (false, None);
                self.follow_up_at.take_if(|at| *at <= began);
                let pause = self.damage_turn.1;
                self.damage_turn = (now + pause, (pause * 2).min(ROUTINE_INTERVAL));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use twinmon_model::Minute;

    use super::*;

    /// Runs each round as it falls due, and lists the seconds and causes.
    fn rounds(
        seconds: u64,
        mut event: impl FnMut(u64) -> (Option<Missed>, Vec<TimeRange>, Option<CallError>),
    ) -> Vec<(u64, Cause)> {
        let start = Instant::now();
        let (mut agenda, mut rounds) = (Agenda::new(start), Vec::new());
        for second in 0..seconds {
            let (now, (missed, damage, error)) =
                (start + Duration::from_secs(second), event(second));
            agenda.observe(now, missed, damage);
            if let Some((cause, _)) = agenda.due(now, true) {
                rounds.push((second, cause));
                agenda.finish(cause, (now, now), error.as_ref());
            }
        }
        rounds
    }

    #[test]
    fn a_start_is_retried_and_followed_up_and_then_rounds_are_routine() {
        let down = |second| (second < 2).then(|| CallError::Unreachable("down".into()));
        let (start, routine) = (Cause::Start, Cause::Routine);
        assert_eq!(
            rounds(700, |second| (None, Vec::new(), down(second))),
            [(0, start), (1, start), (2, start), (180, start), (300, routine), (600, routine)]
        );
    }

    #[test]
    fn what_cannot_be_mended_is_tried_ever_more_rarely() {
        let range = TimeRange::minutes(Minute(1), Minute(2));
        let damaged = rounds(40, |_| (None, vec![range], None));
        assert_eq!(Vec::from_iter(damaged.iter().map(|round| round.0)), [0, 1, 3, 7, 15, 31]);

        let refusing = |second| (second > 0).then(|| CallError::Failed("its clock".into()));
        let missed = Some(Missed { samples: 1, range });
        let skewed = rounds(40, |second| (missed, Vec::new(), refusing(second)));
        assert_eq!(skewed, [(0, Cause::Start), (1, Cause::Missed), (31, Cause::Missed)]);
    }
}
