//! Names that do not collide.

/// Eight hexadecimal digits.
pub fn suffix() -> String {
    format!("{:08x}", number())
}

pub fn number() -> u32 {
    getrandom::u32().expect("the kernel gives random numbers")
}
