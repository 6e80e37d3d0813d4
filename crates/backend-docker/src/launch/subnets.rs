//! Chooses small subnets. Docker's own pools hand out large ones, and end after thirty.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

/// In order of preference. They lie apart, so that one wide VPN route does not cover them all.
const POOLS: [Ipv4Net; 4] = [
    Ipv4Net::new_assert(Ipv4Addr::new(10, 213, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(172, 30, 128, 0), 17),
    Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 208, 0), 20),
    Ipv4Net::new_assert(Ipv4Addr::new(100, 109, 0, 0), 16),
];

/// A subnet that overlaps none of `taken`. Concurrent starts that differ in `seed` rarely agree.
pub(super) fn choose(prefix: u8, taken: &[Ipv4Net], seed: u32) -> Option<Ipv4Net> {
    let is_free = |subnet: &Ipv4Net| {
        !taken.iter().any(|other| other.contains(subnet) || subnet.contains(other))
    };
    POOLS.iter().find_map(|pool| {
        let all: Vec<Ipv4Net> = pool.subnets(prefix).ok()?.collect();
        let (before, after) = all.split_at(seed as usize % all.len());
        after.iter().chain(before).copied().find(is_free)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chosen_subnets_avoid_routes_and_each_other() {
        let mut taken = Vec::from(["10.0.0.0/8", "192.168.1.0/24"].map(|it| it.parse().unwrap()));
        for _ in 0..100 {
            let subnet = choose(28, &taken, 7).unwrap();
            assert!(POOLS[1].contains(&subnet) && !taken.contains(&subnet));
            taken.push(subnet);
        }
        assert_eq!(choose(28, &POOLS, 7), None);
    }
}
