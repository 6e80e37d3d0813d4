//! Reads a DNS query and writes its answer (RFC 1035, section 4.1).

use std::net::Ipv4Addr;

use wire::egress::SINK_MARK;

const HEADER: usize = 12;
const MAX_NAME: usize = 255;
const TYPE_A: u8 = 1;
const TYPE_SOA: u8 = 6;
const CLASS_IN: u8 = 1;
const NXDOMAIN: u8 = 3;

pub struct Query<'a> {
    /// The header and the question, which an answer repeats.
    start: &'a [u8],
    pub name: String,
}

impl<'a> Query<'a> {
    /// `None` for anything but a standard query with one question.
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        let ([_, _, 0..8, _, 0, 1, ..], mut rest) = packet.split_first_chunk::<HEADER>()? else {
            return None;
        };
        let mut labels = Vec::new();
        while let length @ 1.. = *rest.split_off_first().filter(|length| **length < 64)? {
            let label = rest.split_off(..usize::from(length))?;
            labels.push(String::from_utf8_lossy(label).replace('.', "?"));
        }
        let name_end = packet.len() - rest.len();
        let start = packet.get(..name_end + 4).filter(|_| name_end - HEADER <= MAX_NAME)?;
        Some(Self { start, name: labels.join(".") })
    }

    /// With an address the name exists, though only an A query gets a record.
    pub fn answer(&self, address: Option<Ipv4Addr>) -> Vec<u8> {
        let mut answer = self.start.to_vec();
        answer[2] = 0x84 | answer[2] & 1; // an authoritative response; "recursion desired" kept
        answer[3] = 0x80 | if address.is_some() { 0 } else { NXDOMAIN };
        answer[6..HEADER].fill(0);
        match address.filter(|_| self.start.ends_with(&[0, TYPE_A, 0, CLASS_IN])) {
            Some(address) => {
                answer[7] = 1; // one answer
                push_record(&mut answer, TYPE_A, &address.octets());
            }
            None => {
                answer[9] = 1; // one authority: server, empty mailbox, five numbers of zero
                let data = [SINK_MARK, b"\x07invalid\x00", &[0; 1 + 5 * 4]];
                push_record(&mut answer, TYPE_SOA, &data.concat());
            }
        }
        answer
    }
}

/// For the question's name, with a TTL of zero, so that `allow` and `revoke` show at once.
fn push_record(answer: &mut Vec<u8>, kind: u8, data: &[u8]) {
    answer.extend([0xc0, HEADER as u8, 0, kind, 0, CLASS_IN, 0, 0, 0, 0, 0, data.len() as u8]);
    answer.extend(data);
}

#[cfg(test)]
mod tests {
    use hickory_resolver::proto::op::Message;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_query_is_ignored_or_gets_a_well_formed_answer(
            labels in vec(vec(any::<u8>(), 1..64), 0..7),
            damage in vec((any::<prop::sample::Index>(), any::<u8>()), 0..3),
            cut in prop_oneof![Just(0), 0..20_usize],
            address in any::<Option<Ipv4Addr>>(),
        ) {
            let mut packet = vec![7, 9, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
            for label in labels {
                packet.push(label.len() as u8);
                packet.extend(label);
            }
            packet.extend([0, 0, TYPE_A, 0, CLASS_IN]);
            let sound = damage.is_empty() && cut == 0 && packet.len() <= HEADER + MAX_NAME + 4;
            for (index, byte) in damage {
                *index.get_mut(&mut packet) = byte;
            }
            packet.truncate(packet.len().saturating_sub(cut));

            let query = Query::parse(&packet);
            prop_assert!(query.is_some() || !sound);
            if let Some(query) = query {
                let answer = query.answer(address);
                prop_assert!(answer.len() <= 512 && answer[..2] == packet[..2]);
                prop_assert_eq!(Message::from_vec(&answer).unwrap().all_sections().count(), 1);
                prop_assert!(Query::parse(&answer).is_none(), "two sinks would loop");
            }
        }
    }
}
