//! Puts real keys in place of placeholders, outside the sandbox.
