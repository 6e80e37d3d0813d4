//! The rules for one resource, bytes or files. Nothing here touches the system.

/// An app that begins over its limit may grow by this part of the limit.
const GRACE_SHARE: i64 = 16;
/// An app is ended on a guess only this part beyond its limit.
const DOUBT_SHARE: i64 = 8;
/// Below the floor an app may take this part of what is free, so that no number of them takes all.
const FREE_SHARE: i64 = 4;
/// It may always take this part of the floor, so that a quiet one is safe on a full disk.
const QUIET_SHARE: i64 = 32;

#[derive(Debug, Clone, Copy, Default)]
pub struct Reading {
    pub free: i64,
    pub floor: i64,
    /// The most that the app can have taken since it began.
    pub effort: i64,
    /// A second such count, which moves only with a measurement.
    pub late_effort: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Breach {
    Limit,
    Floor,
}

pub struct Account {
    limit: i64,
    /// More than the limit while an app that began over it has not got back under it.
    ceiling: i64,
    /// As of the last measurement.
    held: i64,
    /// What the app held when all of that was last known, and the reading at that time.
    known: (i64, Reading),
    now: Reading,
    /// Every fall in free space since the last measurement began, whoever caused it.
    fallen: i64,
    /// The part of that which came before the measurement that is under way.
    fallen_before_measuring: i64,
    /// The last reading that was not below the floor, or else the first.
    above_floor: Reading,
    /// What the app held when the disk went below the floor.
    held_at_floor: Option<i64>,
    /// The last reading before the disk went below half the floor.
    at_half_floor: Option<Reading>,
}

impl Account {
    pub fn new(limit: i64, now: Reading) -> Self {
        Self {
            limit,
            ceiling: limit,
            held: 0,
            known: (0, now),
            now,
            fallen: 0,
            fallen_before_measuring: 0,
            above_floor: now,
            held_at_floor: None,
            at_half_floor: None,
        }
    }

    pub fn read(&mut self, now: Reading) {
        self.fallen += (self.now.free - now.free).max(0);
        if now.free >= now.floor {
            (self.above_floor, self.held_at_floor) = (now, None);
        }
        self.at_half_floor =
            self.at_half_floor.or(Some(self.now)).filter(|_| now.free < now.floor / 2);
        self.now = now;
    }

    /// The first measurement. An app that is over its limit gets the room to start and clean up.
    pub fn begin(&mut self, found: i64) {
        if found > self.limit {
            self.ceiling = found + self.limit / GRACE_SHARE;
        }
        self.held = found;
        self.measure(found, false);
    }

    /// What is written from now on may be missed, and so counts towards the next measurement.
    pub fn start_measuring(&mut self) {
        self.fallen_before_measuring = self.fallen;
    }

    /// With gaps, the app is charged what the disk has lost, as far as it can have taken that.
    pub fn measure(&mut self, found: i64, has_gaps: bool) {
        let held = if has_gaps { found.max(self.guess()) } else { found };
        if self.is_below_floor() && self.held_at_floor.is_none() {
            self.held_at_floor = Some(held - self.part_below_floor(held - self.held));
        }
        self.held = held;
        if self.held == found {
            self.known = (found, self.now);
        }
        self.fallen -= std::mem::take(&mut self.fallen_before_measuring);
        let least = if self.held > self.limit { self.held + self.limit / GRACE_SHARE } else { 0 };
        self.ceiling = self.ceiling.min(least).max(self.limit);
    }

    pub fn breach(&self) -> Option<Breach> {
        if self.held > self.ceiling {
            return Some(Breach::Limit);
        }
        self.held_at_floor.filter(|then| self.held - then > self.share()).map(|_| Breach::Floor)
    }

    /// Judges by the readings alone, for when a measurement takes too long.
    pub fn guessed_breach(&self) -> Option<Breach> {
        if self.guess() > self.ceiling + self.ceiling / DOUBT_SHARE {
            return Some(Breach::Limit);
        }
        self.is_draining().then_some(Breach::Floor)
    }

    /// Whether the app can have taken more than its share of the last half of the floor.
    pub fn is_draining(&self) -> bool {
        self.at_half_floor.is_some_and(|then| {
            (then.free - self.now.free).min(self.now.effort - then.effort) > self.share()
        })
    }

    /// Also as the floor comes near, or what others took on the way would excuse as much below it.
    pub fn wants_measuring(&self) -> bool {
        let to_floor = (self.now.free - self.now.floor).max(0);
        self.fallen > (self.room() / 2).min(to_floor + self.share())
    }

    /// The same, but so much that the cost of measuring is no reason to wait.
    pub fn needs_measuring(&self) -> bool {
        let has_no_baseline = self.is_below_floor() && self.held_at_floor.is_none();
        has_no_baseline
            || self.fallen > self.room()
                && (self.guess() > self.held + self.room()
                    || self.is_below_floor()
                    || self.fallen > self.room() + self.ceiling / DOUBT_SHARE)
    }

    /// How much must go before there is anything to decide.
    pub fn headroom(&self) -> i64 {
        let to_floor =
            if self.is_below_floor() { i64::MAX } else { self.now.free - self.now.floor };
        (self.room() - self.fallen).min(to_floor).max(0)
    }

    /// Why the app may not take this much in one step, if it may not.
    pub fn refuses(&self, amount: i64) -> Option<Breach> {
        if amount > self.ceiling {
            return Some(Breach::Limit);
        }
        (amount > (self.now.free - self.now.floor).max(self.share())).then_some(Breach::Floor)
    }

    pub fn has_plain_limit(&self) -> bool {
        self.ceiling == self.limit
    }

    fn guess(&self) -> i64 {
        let (held, then) = self.known;
        let effort = (self.now.effort - then.effort).max(self.now.late_effort - then.late_effort);
        held + (then.free - self.now.free).min(effort)
    }

    /// How much of its growth since the last measurement the app must have taken below the floor.
    /// A quick writer can have taken the whole floor before the first look that finds it there.
    fn part_below_floor(&self, growth: i64) -> i64 {
        let fallen_below = self.above_floor.free.min(self.now.floor) - self.now.free;
        let fallen_above = self.fallen - fallen_below;
        let effort = self.now.effort - self.above_floor.effort;
        (growth - fallen_above).min(fallen_below).min(effort).max(0)
    }

    /// How far the app could grow from its last measurement.
    fn room(&self) -> i64 {
        let below_floor = self.held_at_floor.map_or(i64::MAX, |then| then + self.share());
        (self.ceiling.min(below_floor) - self.held).max(0)
    }

    fn share(&self) -> i64 {
        (self.now.free.min(self.now.floor) / FREE_SHARE).max(self.now.floor / QUIET_SHARE)
    }

    fn is_below_floor(&self) -> bool {
        self.now.free < self.now.floor
    }
}

#[cfg(test)]
mod tests;
