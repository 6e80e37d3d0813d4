//! The state, the deadline and the control channel. Ports under 1024 are left to the lab.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use egress_proxy::instance::{self, Borrower, control};
use egress_proxy::under;
use egress_proxy::{Ended, listen};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};
use wire::audit::Reason;
use wire::egress::{Ending, HOSTS_FILE, Reply};
use wire::layout::{CONTROL_DIR, DEADLINE_FILE, ENDING_FILE, HOST_CHANGES_FILE, STATE_DIR};
use wire::lending::{AppSockets, MEETING_POINT};

use crate::rig::{Log, SHORT, loopback, pass, rest, send, soon};

struct Volumes(TempDir);

struct Running {
    stop: oneshot::Sender<()>,
    ended: JoinHandle<anyhow::Result<Ended>>,
    log: Log,
}

impl Volumes {
    fn new() -> Self {
        let volumes = Self(tempfile::tempdir().unwrap());
        for folder in [STATE_DIR, CONTROL_DIR] {
            fs::create_dir_all(volumes.path(folder)).unwrap();
        }
        volumes
    }

    fn path(&self, path: &str) -> PathBuf {
        under(self.0.path(), path)
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn ending(&self) -> Ending {
        serde_json::from_str(&self.read(ENDING_FILE)).unwrap()
    }

    fn start(&self, until: u64) -> Running {
        self.start_with(until, None)
    }

    fn start_with(&self, until: u64, borrower: Option<Borrower>) -> Running {
        let (root, log) = (self.0.path().to_owned(), Log::default());
        let ((stop, stopped), audit) = (oneshot::channel(), log.audit());
        let run = async move {
            instance::run(&root, until, borrower, audit, async { drop(stopped.await) }).await
        };
        Running { stop, ended: tokio::spawn(run), log }
    }

    async fn ask(&self, request: Value) -> Reply {
        ask(self.0.path(), request).await
    }
}

impl Running {
    async fn stop(self) -> Ended {
        drop(self.stop);
        soon(self.ended).await.unwrap().unwrap()
    }

    async fn wait(self) -> Ended {
        soon(self.ended).await.unwrap().unwrap()
    }
}

async fn ask(root: &Path, request: Value) -> Reply {
    let (root, mut reply) = (root.to_owned(), Vec::new());
    let relay = move || {
        control::relay(&root, request.to_string().as_bytes(), &mut reply).unwrap();
        serde_json::from_slice(&reply).unwrap()
    };
    spawn_blocking(relay).await.unwrap()
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

fn provision(changes: Value) -> Value {
    let mut provision = json!({
        "record": "{}", "hosts": ["a.example"], "internal": [], "uplink": "127.0.0.1",
        "gateway": "127.0.0.1", "ingress": [], "forwards": [], "transparent": false,
        "dns": ["127.0.0.1"], "published_files": {},
    });
    provision.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json!({ "provision": provision })
}

fn ruled(rule: &str) -> Value {
    json!({"hosts": ["b.example"], "interception": {"keys": [], "rules": {"b.example": [rule]}}})
}

#[tokio::test]
async fn a_provision_that_fails_half_way_lists_no_host_without_its_rules() {
    let volumes = Volumes::new();
    let _running = volumes.start(now() + 600);
    volumes.ask(provision(json!({}))).await.unwrap();
    fs::create_dir(volumes.path(STATE_DIR).join(".draft")).unwrap();
    let mut request = provision(ruled("GET /"));
    request["provision"]["record"] = "new".into();
    assert!(volumes.ask(request).await.is_err());
    let now = volumes.ask(json!("describe")).await.unwrap();
    assert_eq!((&now.hosts[0][..], &now.rules["b.example"][0][..]), ("b.example", "GET /"));
}

#[tokio::test]
async fn only_the_first_provision_replaces_the_deadline_which_may_come_sooner() {
    let (volumes, until) = (Volumes::new(), now() + 3);
    let running = volumes.start(now() + 600);
    let first = volumes.ask(provision(json!({ "one_off_until": until }))).await;
    assert_eq!(first.unwrap().deadline, until);
    assert!(volumes.ask(provision(json!({ "one_off_until": until + 600 }))).await.is_err());
    assert_eq!(running.wait().await, Ended::Expired);
}

#[tokio::test]
async fn a_borrower_serves_on_no_socket_of_its_own_and_takes_no_late_loan() {
    let inside = json!({"internal": ["127.77.0.2"]});
    let offline = json!({"internal": ["127.77.0.2"], "offline": ["127.77.0.3"]});
    for (is_lent, request, refusal) in [(false, inside, "lent no"), (true, offline, "loopback")] {
        let volumes = Volumes::new();
        let borrower = Borrower::listen(volumes.0.path(), &[]).unwrap();
        let _running = volumes.start_with(now() + 600, Some(borrower));
        let lend = || AppSockets::new()?.send(UnixStream::connect(volumes.path(MEETING_POINT))?);
        assert!(!is_lent || lend().is_ok());
        assert!(volumes.ask(provision(request)).await.unwrap_err().contains(refusal));
        assert!(lend().is_err());
        assert!(volumes.ask(provision(json!({}))).await.is_err());
        assert!(!volumes.ask(json!("describe")).await.unwrap().provisioned);
    }
}

#[tokio::test]
async fn control_waits_for_a_server_that_is_still_starting() {
    let volumes = Volumes::new();
    let start_late = async {
        tokio::time::sleep(SHORT).await;
        volumes.start(now() + 600)
    };
    let (reply, _running) = tokio::join!(volumes.ask(json!("describe")), start_late);
    assert!(!reply.unwrap().provisioned);
}

#[tokio::test]
async fn the_list_and_record_outlast_a_restart_which_gains_no_time_and_is_unprovisioned() {
    let (volumes, until) = (Volumes::new(), now() + 600);
    let first = volumes.start(until);
    let files = json!({"published_files": {"roots.pem": "ROOTS"}});
    assert!(volumes.ask(provision(files)).await.unwrap().provisioned);
    volumes.ask(json!({"allow": {"hosts": ["B.example.", "c.example"]}})).await.unwrap();
    let mut before = volumes.ask(json!({"revoke": {"hosts": ["a.example"]}})).await.unwrap();
    assert_eq!(volumes.read(HOSTS_FILE), "b.example\nc.example\n");
    assert_eq!(volumes.read(&format!("{CONTROL_DIR}/roots.pem")), "ROOTS");
    assert_eq!((before.deadline, before.record.as_deref()), (until, Some("{}")));
    assert_eq!(first.stop().await, Ended::Stopped);
    assert!(!volumes.ending().expired);

    let _second = volumes.start(until + 600);
    (before.provisioned, before.hosts) = (false, Vec::new());
    assert_eq!(volumes.ask(json!("describe")).await.unwrap(), before);
    assert!(!volumes.path(ENDING_FILE).exists());
    let edited = provision(json!({"hosts": ["a.example", "d.example"]}));
    assert_eq!(volumes.ask(edited).await.unwrap().hosts, ["b.example", "c.example", "d.example"]);
}

#[tokio::test]
async fn a_revocation_is_stored_though_no_file_can_be_made() {
    let volumes = Volumes::new();
    let running = volumes.start(now() + 600);
    let three = || provision(json!({"hosts": ["a.example", "b.example", "c.example"]}));
    volumes.ask(three()).await.unwrap();
    let size = volumes.read(HOST_CHANGES_FILE).len();
    let drafts = [STATE_DIR, CONTROL_DIR].map(|folder| volumes.path(folder).join(".draft"));
    drafts.iter().for_each(|draft| fs::create_dir(draft).unwrap());
    for host in ["a.example", "c.example"] {
        volumes.ask(json!({"revoke": {"hosts": [host]}})).await.unwrap();
    }
    assert!(volumes.ask(json!({"allow": {"hosts": ["d.example"]}})).await.is_err());
    assert_eq!(volumes.ask(json!("describe")).await.unwrap().hosts, ["b.example"]);
    assert_eq!(volumes.read(HOST_CHANGES_FILE).len(), size);
    running.stop().await;

    drafts.iter().for_each(|draft| fs::remove_dir(draft).unwrap());
    let _again = volumes.start(now() + 600);
    assert_eq!(volumes.ask(three()).await.unwrap().hosts, ["b.example"]);
}

#[tokio::test]
async fn a_revocation_that_comes_before_the_provision_holds_and_damaged_changes_serve_nobody() {
    let volumes = Volumes::new();
    let _running = volumes.start(now() + 600);
    fs::write(volumes.path(HOST_CHANGES_FILE), "").unwrap();
    assert!(volumes.ask(provision(json!({}))).await.is_err());
    fs::remove_file(volumes.path(HOST_CHANGES_FILE)).unwrap();
    volumes.ask(json!({"revoke": {"hosts": ["a.example"]}})).await.unwrap();
    assert!(volumes.ask(provision(json!({}))).await.unwrap().hosts.is_empty());
}

#[tokio::test]
async fn a_refused_request_changes_nothing_and_quotes_no_key() {
    let volumes = Volumes::new();
    let _running = volumes.start(now() + 600);
    let before = volumes.ask(provision(json!({}))).await.unwrap();
    for request in [
        json!({"allow": {"hosts": ["b.example", "*.example"]}}),
        provision(json!({"record": "new", "hosts": ["10.0.0.1"]})),
        provision(
            json!({"record": "new", "published_files": {"../../state/allowlist": "b.example"}}),
        ),
        provision(json!({"record": "new", "published_files": {"deadline": "0"}})),
        provision(json!({"interception": "hunter2"})),
        provision(ruled("GET /team*")),
        json!({"extend": {"seconds": u64::MAX}}),
    ] {
        assert!(!volumes.ask(request).await.unwrap_err().contains("hunter2"));
        assert_eq!(volumes.ask(json!("describe")).await.unwrap(), before);
    }
}

#[tokio::test]
async fn it_expires_at_the_extended_deadline_which_cannot_be_moved_at_the_last_moment() {
    let (volumes, until) = (Volumes::new(), now() + 5);
    let running = volumes.start(until);
    let extend = json!({"extend": {"seconds": 1}});
    assert_eq!(volumes.ask(extend.clone()).await.unwrap().deadline, until + 1);
    crate::rig::eventually(|| (now() >= until - 1).then_some(())).await;
    assert!(volumes.ask(extend).await.unwrap_err().contains("too near"));
    assert_eq!(running.wait().await, Ended::Expired);
    assert!(volumes.ending().expired && volumes.ending().at > until);
}

#[tokio::test]
async fn a_past_or_unreadable_deadline_ends_it_at_once() {
    for contents in ["00000000000000000001\n", "", "soon"] {
        let volumes = Volumes::new();
        fs::write(volumes.path(DEADLINE_FILE), contents).unwrap();
        assert_eq!(volumes.start(now() + 600).wait().await, Ended::Expired);
        assert!(volumes.ending().expired);
    }
}

#[tokio::test]
async fn ingress_serves_only_the_gateway_and_falls_back_to_the_supervisor() {
    let (volumes, app_ip) = (Volumes::new(), Ipv4Addr::new(127, 0, 0, 2));
    let running = volumes.start(now() + 600);
    let uplink = Ipv4Addr::new(127, 0, 0, 3);
    // Held on another address, so that no other test is given this port.
    let (_held, SocketAddr::V4(held)) = loopback() else { unreachable!() };
    let published = SocketAddr::from((uplink, held.port()));
    let supervisor = listen((app_ip, held.port()).into()).unwrap();
    let app = listen((app_ip, 0).into()).unwrap();
    let to = SocketAddrV4::new(app_ip, app.local_addr().unwrap().port());
    assert!(TcpStream::connect(published).await.is_err());
    let ingress = json!([{"relay_port": held.port(), "to": to}]);
    volumes.ask(provision(json!({"uplink": uplink, "ingress": ingress}))).await.unwrap();

    let neighbour = TcpSocket::new_v4().unwrap();
    neighbour.bind(([127, 0, 0, 9], 0).into()).unwrap();
    assert_eq!(rest(&mut neighbour.connect(published).await.unwrap()).await, b"");
    assert_eq!(running.log.host_with(Reason::NotFromHost).await, "127.0.0.9");

    // Each listener is closed after its turn.
    for listener in [app, supervisor] {
        let mut browser = send(published, b"").await;
        let (mut server, _) = soon(listener.accept()).await.unwrap();
        pass(&mut server, &mut browser, &[5; 100_000]).await;
        pass(&mut browser, &mut server, b"upgrade").await;
    }
}
