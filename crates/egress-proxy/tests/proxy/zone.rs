//! A DNS server whose answers the test writes, and which notes every question.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::rdata::CNAME;
use hickory_resolver::proto::rr::{Name, RData, Record};
use tokio::net::UdpSocket;

#[derive(Clone)]
pub enum Answer {
    Addresses {
        ttl: u32,
        addresses: Vec<Ipv4Addr>,
    },
    /// Alone, so that the target takes a query of its own.
    Alias(&'static str),
    Failure,
    Silence,
}

#[derive(Clone, Default)]
pub struct Zone {
    answers: Arc<Mutex<HashMap<String, Answer>>>,
    questions: Arc<Mutex<Vec<String>>>,
}

impl Zone {
    pub async fn serve(&self) -> SocketAddr {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (address, zone) = (socket.local_addr().unwrap(), self.clone());
        tokio::spawn(async move {
            let mut packet = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut packet).await {
                if let Some(response) = zone.respond(Message::from_vec(&packet[..length]).unwrap())
                {
                    socket.send_to(&response.to_vec().unwrap(), client).await.unwrap();
                }
            }
        });
        address
    }

    pub fn set(&self, name: &str, answer: Answer) {
        self.answers.lock().unwrap().insert(format!("{name}."), answer);
    }

    /// With a TTL of zero, so that the next change shows.
    pub fn point(&self, name: &str, addresses: &[Ipv4Addr]) {
        self.set(name, Answer::Addresses { ttl: 0, addresses: addresses.into() });
    }

    /// Each as `TYPE name.`
    pub fn questions(&self) -> Vec<String> {
        self.questions.lock().unwrap().clone()
    }

    fn respond(&self, query: Message) -> Option<Message> {
        let (name, kind) = (query.queries[0].name.clone(), query.queries[0].query_type);
        self.questions.lock().unwrap().push(format!("{kind} {name}"));
        let record = |ttl, data| Record::from_rdata(name.clone(), ttl, data);
        let mut response = query.into_response();
        match self.answers.lock().unwrap().get(&name.to_string()).cloned() {
            Some(Answer::Addresses { ttl, addresses }) => {
                response.add_answers(addresses.iter().map(|&ip| record(ttl, RData::A(ip.into()))));
            }
            Some(Answer::Alias(target)) => {
                let target = Name::from_ascii(format!("{target}.")).unwrap();
                response.add_answer(record(0, RData::CNAME(CNAME(target))));
            }
            Some(Answer::Failure) => response.metadata.response_code = ResponseCode::ServFail,
            Some(Answer::Silence) => return None,
            None => response.metadata.response_code = ResponseCode::NXDomain,
        }
        Some(response)
    }
}
