use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use super::*;

/// A server on loopback that gives these answers in turn, and reports each request's head.
fn serve(answers: impl FnOnce(&str) -> Vec<(String, &'static str)>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (heard, requests)) =
        (listener.local_addr().unwrap().to_string(), mpsc::channel());
    let answers = answers(&address);
    std::thread::spawn(move || {
        for ((head, body), client) in answers.into_iter().zip(listener.incoming()) {
            let mut client = client.unwrap();
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            heard
                .send(Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n"))
                .unwrap();
            let length = body.len();
            write!(
                client,
                "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    (address, requests)
}

fn repository(address: &str) -> Repository {
    Repository::new(format!("{address}/team/app").parse().unwrap(), false)
}

fn blob(content: &str) -> Descriptor {
    Descriptor {
        digest: digest_of(content.as_bytes()),
        size: content.len() as u64,
        ..Descriptor::default()
    }
}

#[tokio::test]
async fn a_token_is_fetched_for_the_scope_and_does_not_follow_a_redirect() {
    let (store, at_store) = serve(|_| vec![("200 OK".into(), "layer")]);
    let (address, requests) = serve(|own| {
        let challenge = format!(
            r#"Bearer realm="http://{own}/token",service="r",scope="repository:team/app:pull,push""#
        );
        vec![
            (format!("401 No\r\nwww-authenticate: {challenge}"), ""),
            ("200 OK".into(), r#"{"token": "granted"}"#),
            (format!("307 There\r\nlocation: http://{store}/blob"), ""),
        ]
    });
    let file = repository(&address).download(&blob("layer"), &|_| {}).await.unwrap();
    assert_eq!(std::io::read_to_string(file).unwrap(), "layer");
    let requests = Vec::from_iter(requests.try_iter());
    assert!(
        requests[1]
            .starts_with("GET /token?scope=repository%3Ateam%2Fapp%3Apull%2Cpush&service=r ")
    );
    assert!(requests[2].contains("authorization: Bearer granted"));
    assert!(!at_store.recv().unwrap().contains("granted"));
}

#[tokio::test]
async fn content_that_does_not_fit_its_digest_is_refused() {
    let (address, _requests) = serve(|_| vec![("200 OK".into(), "other"); 2]);
    let repository = repository(&address);
    let error = repository.download(&blob("layer"), &|_| {}).await.unwrap_err();
    assert_eq!(error.to_string(), "a layer is damaged");
    assert!(repository.manifest(&blob("layer").digest).await.is_err());
}
