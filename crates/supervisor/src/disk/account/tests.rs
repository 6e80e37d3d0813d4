use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const LIMIT: i64 = 1600;
const FLOOR: i64 = 3200;

/// An app on a disk, watched as `Watch` does, by one that is never short of time.
struct Model {
    account: Account,
    reading: Reading,
    visible: i64,
    hidden: i64,
}

impl Model {
    fn new(free: i64, visible: i64) -> Self {
        let reading = Reading { free, floor: FLOOR, ..Reading::default() };
        let mut account = Account::new(LIMIT, reading);
        account.begin(visible);
        Self { account, reading, visible, hidden: 0 }
    }

    fn others_take(&mut self, amount: i64) -> Option<Breach> {
        self.look_after(amount);
        self.measure_if_asked();
        self.account.breach().or(self.account.is_draining().then_some(Breach::Floor))
    }

    fn look_after(&mut self, fall: i64) {
        self.reading.free = (self.reading.free - fall).max(0);
        self.account.read(self.reading);
    }

    fn measure_if_asked(&mut self) {
        if self.account.wants_measuring() || self.account.needs_measuring() {
            self.account.start_measuring();
            self.account.measure(self.visible, self.hidden > 0);
        }
    }

    fn write(&mut self, amount: i64, hides: bool) -> Option<Breach> {
        *(if hides { &mut self.hidden } else { &mut self.visible }) += amount;
        self.reading.effort += amount.max(0);
        self.others_take(amount)
    }

    fn write_until_ended(&mut self) -> Breach {
        (0..10_000).find_map(|_| self.write(10, false)).expect("it was never ended")
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_writer_is_ended_just_past_its_limit_whatever_it_hides(
        steps in prop::collection::vec((10..100_i64, any::<bool>()), 200),
    ) {
        let mut app = Model::new(100_000, 0);
        let breach = steps.iter().find_map(|&(amount, hides)| app.write(amount, hides));
        prop_assert_eq!(breach, Some(Breach::Limit));
        prop_assert!((LIMIT + 1..LIMIT + 200).contains(&(app.visible + app.hidden)));
    }

    #[test]
    fn a_quiet_app_outlasts_whatever_the_others_do(
        held in prop_oneof![0..LIMIT - 90, LIMIT + 1..3 * LIMIT],
        hides in any::<bool>(),
        steps in prop::collection::vec(-3000..6000_i64, 90),
    ) {
        let mut app = Model::new(30_000, held);
        for amount in steps {
            prop_assert_eq!(app.write(1, hides), None);
            prop_assert_eq!(app.others_take(amount), None);
        }
    }

    /// `is_draining` is left out, as it is for files.
    #[test]
    fn a_burst_counts_from_the_floor_however_late_it_is_seen(
        above in 0..500_i64,
        below in 1..1100_i64,
    ) {
        let mut app = Model::new(FLOOR + above, 0);
        app.write(above + below, false);
        let is_too_much = below > (FLOOR - below) / FREE_SHARE;
        prop_assert_eq!(app.account.breach(), is_too_much.then_some(Breach::Floor));
    }
}

#[test]
fn a_burst_counts_when_others_have_brought_the_disk_near_the_floor() {
    let mut app = Model::new(FLOOR + 50_100, 0);
    app.account = Account::new(1_000_000, app.reading);
    for _ in 0..500 {
        assert_eq!(app.others_take(100), None);
    }
    app.write(100 + FLOOR, false);
    assert_eq!(app.account.breach(), Some(Breach::Floor));
}

#[test]
fn what_a_measurement_misses_asks_for_the_next() {
    for (free, burst, breach) in
        [(100_000, 2 * LIMIT, Breach::Limit), (FLOOR - 1, 1000, Breach::Floor)]
    {
        let mut app = Model::new(free, 0);
        app.account.start_measuring();
        app.reading.effort += burst;
        app.look_after(burst);
        app.account.measure(0, false);
        app.visible = burst;
        app.measure_if_asked();
        assert_eq!(app.account.breach(), Some(breach));
    }
}

#[test]
fn growth_above_the_floor_is_not_charged_when_another_takes_the_rest() {
    // The second app's growth never shows, as another frees as much meanwhile.
    for (fall, effort_later) in [(700, 5000), (0, 0)] {
        let mut app = Model::new(FLOOR + fall + 10, 0);
        (app.visible, app.reading.effort) = (700, 700);
        app.look_after(fall);
        app.reading.effort += effort_later;
        app.look_after(FLOOR);
        app.measure_if_asked();
        assert_eq!(app.account.breach(), None);
    }
}

#[test]
fn a_writer_under_its_limit_is_ended_with_most_of_the_floor_left() {
    let mut app = Model::new(FLOOR + 500, 0);
    assert_eq!(app.write_until_ended(), Breach::Floor);
    assert!((FLOOR * 3 / 4..FLOOR).contains(&app.reading.free));
}

#[test]
fn one_that_fools_every_measurement_is_still_ended_before_the_disk_is_full() {
    let mut app = Model::new(10_000, 0);
    let unseen_write = |_| {
        app.reading.effort += 10;
        app.others_take(10)
    };
    assert_eq!((0..1000).find_map(unseen_write), Some(Breach::Floor));
    assert!(app.reading.free > FLOOR / 3);
}

#[test]
fn rewriting_files_is_not_growth() {
    let mut app = Model::new(100_000, LIMIT - 200);
    for _ in 0..100 {
        assert_eq!(
            [app.write(150, false), app.write(-150, false), app.others_take(500)],
            [None; 3]
        );
    }
}

#[test]
fn an_app_that_begins_over_its_limit_may_run_and_clean_up_but_not_go_on() {
    let mut app = Model::new(100_000, 2 * LIMIT);
    assert_eq!(app.write(LIMIT / GRACE_SHARE, false), None);
    assert_eq!(app.write_until_ended(), Breach::Limit);
    assert!(app.visible < 2 * LIMIT + 200);

    let mut app = Model::new(100_000, 2 * LIMIT);
    assert_eq!(app.write(-2 * LIMIT, false), None);
    assert_eq!(app.write_until_ended(), Breach::Limit);
    assert!(app.visible < LIMIT + 100 && app.account.has_plain_limit());
}

#[test]
fn a_slow_measurement_is_cut_short_only_for_the_one_that_writes() {
    for (effort, breach) in [(2 * LIMIT, Some(Breach::Limit)), (0, None)] {
        let Model { mut account, reading, .. } = Model::new(100_000, 0);
        account.read(Reading { free: reading.free - 2 * LIMIT, effort, ..reading });
        assert_eq!(account.guessed_breach(), breach);
    }
}
