//! Builds ClientHellos, for these tests and the proxy's.

/// A hello as a browser sends it: GREASE, a post-quantum key share before the name, and ECH.
pub fn hello(name: &str) -> Vec<u8> {
    records(&browser_message(name), 1 << 14)
}

pub fn browser_message(name: &str) -> Vec<u8> {
    message(&[
        extension(0x0a0a, &[]),
        extension(51, &[0x5a; 1700]),
        server_names(&[name]),
        extension(0xfe0d, &[0xec; 280]),
    ])
}

pub fn message(extensions: &[Vec<u8>]) -> Vec<u8> {
    let body = [
        vec![3, 3],
        vec![7; 32],
        prefixed(1, &[9; 32]),
        prefixed(2, &[0x0a, 0x0a, 0x13, 0x01]),
        prefixed(1, &[0]),
        prefixed(2, &extensions.concat()),
    ];
    [vec![1], prefixed(3, &body.concat())].concat()
}

pub fn records(message: &[u8], size: usize) -> Vec<u8> {
    message.chunks(size).flat_map(|chunk| [vec![22, 3, 1], prefixed(2, chunk)].concat()).collect()
}

pub fn server_names(names: &[&str]) -> Vec<u8> {
    let entry = |name: &&str| [vec![0], prefixed(2, name.as_bytes())].concat();
    extension(0, &prefixed(2, &names.iter().flat_map(entry).collect::<Vec<_>>()))
}

pub fn extension(kind: u16, contents: &[u8]) -> Vec<u8> {
    [kind.to_be_bytes().into(), prefixed(2, contents)].concat()
}

fn prefixed(width: usize, contents: &[u8]) -> Vec<u8> {
    [&(contents.len() as u32).to_be_bytes()[4 - width..], contents].concat()
}
