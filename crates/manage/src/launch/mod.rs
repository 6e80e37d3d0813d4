//! Bringing an instance up: create, seal, provision `egress`, and only then release the apps.

mod attempt;
mod data_session;
mod diagnosis;
mod first_content;
mod host;
mod nested;
mod networks;
pub(crate) mod oneoff;
mod ports;
mod readiness;
mod release;
mod repair;
mod start;
mod subnets;
mod ticket;
mod volumes;

pub(crate) use self::repair::is_recorded;
pub(crate) use self::start::{Options, start};
