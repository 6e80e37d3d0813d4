//! Whole results: their size, and what they say of the rest.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::handler::server::tool::IntoCallToolResult;
use rmcp::model::{CallToolResponse, CallToolResult};
use serde_json::{Value, json};
use workspace::Changes;

use super::displays;
use super::picture::tests::gif;
use super::results::{self, Saved, ToolAnswer};
use super::streams::Streams;
use crate::agent::Applied;

/// With the longest notice, the fields as the text has them, and the files that were saved.
async fn sent(answer: ToolAnswer) -> (CallToolResult, Value, BTreeMap<String, Vec<u8>>) {
    let mut files = BTreeMap::new();
    let save = async |texts: &[(&str, &[u8])]| {
        let path = |name| format!("/home/agent/.paddock-tmp/mcp-output/1000-{name}.txt");
        files.extend(texts.iter().map(|(name, text)| (path(name), text.to_vec())));
        Saved { paths: texts.iter().map(|(name, _)| Some(path(name))).collect(), readers: "all" }
    };
    let response = answer.fit(save).await.into_call_tool_result();
    let Ok(CallToolResponse::Complete(mut result)) = response else { panic!("no result") };
    results::add_notice(&mut result, &"n".repeat(9000));
    let text = &result.content[0].as_text().unwrap().text;
    assert!(text.len() <= 40_000, "{}", text.len());
    let fields: Value = serde_json::from_str(text).unwrap();
    assert_eq!(Some(&fields), result.structured_content.as_ref());
    (result, fields, files)
}

fn streams(stdout: &str, stderr: &str) -> Streams {
    let mut streams = Streams::default();
    streams.stdout.add(stdout.as_bytes());
    streams.stderr.add(stderr.as_bytes());
    streams
}

fn display(parts: &[(&str, &str)]) -> BTreeMap<String, String> {
    parts.iter().map(|(kind, content)| (kind.to_string(), content.to_string())).collect()
}

#[tokio::test]
async fn a_long_text_gets_the_room_that_a_short_one_leaves_and_names_its_gap() {
    let long: String = (0..100_000).map(|number| format!("{number}\n")).collect();
    let (_, fields, files) =
        sent(ToolAnswer::new(json!({})).with_streams(streams(&long, "e"))).await;
    assert_eq!((&fields["stderr"], &fields["truncated"]), (&json!("e"), &json!(true)));
    let path = fields["saved"]["stdout"].as_str().unwrap();
    assert!(files.len() == 1 && files[path] == long.as_bytes());
    let (head, rest) = fields["stdout"].as_str().unwrap().split_once("\n[... ").unwrap();
    let (note, tail) = rest.split_once(" ...]\n").unwrap();
    assert!(long.starts_with(head) && long.ends_with(tail) && head.len() + tail.len() > 28_000);
    assert!(note.starts_with(&format!("{} bytes", long.len() - head.len() - tail.len())));
    assert!(note.contains(path) && note.contains(&format!("start={}.", head.len())));
}

#[tokio::test]
async fn a_result_is_bounded_as_a_whole() {
    let long = "\0\"".repeat(50_000);
    let mut changes = Changes::default();
    changes.created = (0..5000).map(|number| format!("{number:0>300}")).collect();
    let applied =
        Applied { value: (), changes: Some(changes), arrival: Err(anyhow::anyhow!("late")) };
    let answer = ToolAnswer::applied(applied, |()| {
        let mut answer = ToolAnswer::new(json!({ "value": long, "error": long }));
        let broken = display(&[("text/plain", &long), ("image/png", "AAAA")]);
        displays::add(&mut answer, &vec![broken; 30], None);
        answer.with_streams(streams(&long, &long))
    });
    let (result, fields, files) = sent(answer).await;
    assert!(result.is_error == Some(true) && fields["error"].as_str().unwrap().ends_with("late"));
    let listed = fields["workspace"]["created"].as_array().unwrap().len();
    assert!(listed > 0 && fields["workspace"]["omitted"] == 5000 - listed);
    assert!(files.len() == 24 && fields["note"].as_str().unwrap().starts_with("10 more"));
}

#[tokio::test]
async fn a_list_keeps_its_first_items_and_saves_all() {
    let items: Vec<_> =
        (0..900).map(|line| json!({ "line": line, "text": "x".repeat(500) })).collect();
    let (_, fields, files) = sent(ToolAnswer::list("matches", &items, false)).await;
    let shown = fields["matches"].as_array().unwrap();
    assert!(shown.len() > 50 && items.starts_with(shown) && fields["truncated"] == true);
    let path = fields["saved"]["matches"].as_str().unwrap();
    assert!(fields["note"].as_str().unwrap().contains(path));
    assert_eq!(str::from_utf8(&files[path]).unwrap().lines().count(), 900);
}

#[tokio::test]
async fn a_picture_is_sent_once_and_survives_a_notice() {
    let picture = BASE64_STANDARD.encode(gif(1));
    let shown = [
        display(&[("text/plain", "<Figure>"), ("image/png", &picture)]),
        display(&[("text/plain", "<Page>"), ("text/html", "<p>")]),
        display(&[("text/plain", "table"), ("text/html", "<table>")]),
    ];
    let mut answer = ToolAnswer::new(json!({}));
    displays::add(&mut answer, &shown, Some("table"));
    let (result, fields, _) = sent(answer).await;
    let expected = json!([
        {"mediaType": "image/gif", "image": 1, "text": "<Figure>"},
        {"mediaType": "text/html", "text": "<p>"},
        {"mediaType": "text/plain"},
    ]);
    assert_eq!(fields["displays"], expected);
    assert_eq!(result.content[1].as_image().unwrap().data, picture);
}
