//! Rich results. Those of matplotlib, pandas and Pillow are tested in the lab.

use serde_json::{Value, json};

use super::{cells, value};
use crate::tools::repl::displays::{Displays, MAX_BYTES};

#[tokio::test]
async fn displays_come_in_order_and_the_value_stays_the_repr() {
    let code = r"
class Rich:
    def __repr__(self): return 'rich'
    def _repr_mimebundle_(self, include, exclude): return {'text/html': '<b>', 'a/b+json': [1]}, {}
    def _repr_html_(self): return 'second best'
    def _repr_png_(self): return b'\xff\0', {'width': 1}
    def _repr_jpeg_(self): return '/wA=\n'
    def _repr_svg_(self): return '<svg/>'
    def _repr_json_(self): return {'a': None}
    def _repr_latex_(self): raise ValueError
    def _repr_markdown_(self): return 7
display(1, 'two')
display({'text/markdown': '# 3'}, raw=True)
Rich()";
    let [shown, next] = cells([code, "4"]).await;
    let rich = json!({
        "text/plain": "rich", "text/html": "<b>", "a/b+json": "[1]", "image/png": "/wA=",
        "image/jpeg": "/wA=", "image/svg+xml": "<svg/>", "application/json": r#"{"a": null}"#,
    });
    let raw = json!({"text/plain": "", "text/markdown": "# 3"});
    let expected = json!([{"text/plain": "1"}, {"text/plain": "'two'"}, raw, rich]);
    assert_eq!((value(&shown), json!(shown.displays), shown.truncated), ("rich", expected, false));
    assert!(next.displays.is_empty());
}

#[tokio::test]
async fn a_class_and_a_mock_are_only_values() {
    let class = "class Page:\n    def _repr_html_(self=None): return '<p>'\nPage";
    for plain in cells([class, "from unittest import mock; mock.MagicMock()"]).await {
        assert!(value(&plain).starts_with('<') && plain.displays.is_empty());
    }
}

#[tokio::test]
async fn displays_before_an_exception_are_kept() {
    let [failed] = cells(["display(1); 1 / 0"]).await;
    assert_eq!(json!(failed.displays), json!([{"text/plain": "1"}]));
    assert!(failed.error.unwrap().contains("ZeroDivisionError"));
}

#[tokio::test]
async fn too_much_is_cut_and_costs_no_state() {
    let huge = "display({'text/plain': 'huge', 'text/html': 'x' * (17 << 20)}, raw=True)";
    let [many, huge, long] = cells(["display(*range(500))", huge, "'x' * (2 << 20) + 'end'"]).await;
    assert_eq!((many.displays.len(), many.truncated), (100, true));
    assert_eq!((json!(huge.displays), huge.truncated), (json!([{"text/plain": "huge"}]), true));
    assert!(value(&long).ends_with("end'") && value(&long).len() <= 1 << 20 && long.truncated);
}

#[test]
fn the_host_does_not_trust_the_driver() {
    let read = |parts: Value| {
        let displays: Displays = serde_json::from_value(parts).unwrap();
        assert!(displays.truncated);
        json!(displays.kept)
    };
    let huge = "x".repeat(MAX_BYTES);
    for (media_type, content) in
        [("image/png", "not base64"), ("a/json", "{"), ("text/\u{1b}", ""), ("text/html", &huge)]
    {
        let parts = json!([["text/plain", "a"], [media_type, content]]);
        assert_eq!(read(parts), json!([{"text/plain": "a"}]));
    }
    assert_eq!(read(json!([["text/html", "no plain text"]])), json!([]));
    assert_eq!(read(json!(vec![["text/plain", ""]; 101])).as_array().unwrap().len(), 100);
}
