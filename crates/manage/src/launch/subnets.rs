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

/// The destinations in `/proc/net/route`, less default routes, also those that a VPN splits in parts.
pub(super) fn routes(table: &str) -> Vec<Ipv4Net> {
    let address = |field: &str| {
        u32::from_str_radix(field, 16).ok().map(|word| Ipv4Addr::from(word.to_ne_bytes()))
    };
    let destination = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        Ipv4Net::with_netmask(address(fields.get(1)?)?, address(fields.get(7)?)?).ok()
    };
    table.lines().filter_map(destination).filter(|route| route.prefix_len() >= 8).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chosen_subnets_avoid_routes_and_each_other() {
        let table = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n\
            eth0\t00000000\t0100A8C0\t0003\t0\t0\t0\t00000000\n\
            tun0\t0000000A\t00000000\t0001\t0\t0\t0\t000000FF\n";
        let mut taken = routes(table);
        assert_eq!(taken, ["10.0.0.0/8".parse().unwrap()]);
        for _ in 0..100 {
            let subnet = choose(28, &taken, 7).unwrap();
            assert!(POOLS[1].contains(&subnet) && !taken.contains(&subnet));
            taken.push(subnet);
        }
        assert_eq!(choose(28, &POOLS, 7), None);
    }
}
