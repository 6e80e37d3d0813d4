//! Modification times, as `make` reads them.

use super::{NOTHING, Pair};

const TIMES: &str = "stat -c '%n %y' *";

#[tokio::test]
async fn times_arrive_to_the_nanosecond_both_ways() {
    let mut pair = Pair::new("touch -d '2020-01-01 00:00:00.123456789' a b").await;
    assert!(pair.sandbox(TIMES).contains(".123456789"));
    pair.run("echo 1 >b; touch -d '2019-01-01 00:00:00.000000001' new").await;
    assert_eq!(pair.host(TIMES), pair.sandbox(TIMES));
    pair.host("echo 2 >a");
    pair.send().await;
    assert_eq!(pair.host(TIMES), pair.sandbox(TIMES));
}

#[tokio::test]
async fn a_touch_travels_and_is_no_change() {
    let mut pair = Pair::new("touch -d 2020-01-01 a b").await;
    assert_eq!(pair.run("touch a").await, NOTHING);
    pair.host("touch b");
    assert_eq!(pair.send().await, NOTHING);
    assert_eq!(pair.host(TIMES), pair.sandbox(TIMES));
    assert!(!pair.host(TIMES).contains("2020"));
}

#[tokio::test]
async fn a_changed_file_is_newer_than_what_the_host_built_from_its_predecessor() {
    let mut pair = Pair::new("echo build >.gitignore; touch -d 2020-01-01 source header").await;
    pair.sandbox(
        "echo 1 | tee source header; touch -d 2021-01-01 source; touch -d 2022-01-01 made
        touch -d 2023-01-01 header",
    );
    pair.host("touch -d 2020-01-01 .gitignore; mkdir build; touch -d 2022-06-01 build/out");
    pair.pull().await;
    assert_eq!(
        pair.host("ls -t header made source build/out | xargs"),
        "header made source build/out"
    );
    assert!(pair.host("stat -c %y header").starts_with("2023-01-01 00:00:00.000000000"));
}

#[tokio::test]
async fn an_old_version_that_is_put_back_is_newer_than_what_the_sandbox_built() {
    let mut pair = Pair::new("echo out >.gitignore; echo 0 >source").await;
    pair.sandbox("touch out");
    pair.host("echo 1 >source; touch -d 2020-01-01 source");
    pair.send().await;
    pair.sandbox("test source -nt out");
    assert_eq!(pair.run("true").await, ["skipped out"]);
}

#[tokio::test]
async fn a_file_from_the_future_moves_no_other() {
    let mut pair = Pair::new("touch a; touch -d 2100-01-01 odd").await;
    pair.run("echo 1 >a").await;
    assert_eq!(pair.host(TIMES), pair.sandbox(TIMES));
}
