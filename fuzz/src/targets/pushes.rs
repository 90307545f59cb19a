//! The reader of a push's commands, on which rules on git refs rest.

use egressd_proxy::fuzzing::pushed_refs;

use super::piece_size;
use crate::Target;

pub(super) const PUSHES: Target = Target {
    name: "pushes",
    check,
    seeds: || {
        let command = format!("{} {} refs/heads/a", "0".repeat(40), "a".repeat(40));
        let packet = |line: &str| format!("{:04x}{line}", line.len() + 4);
        let certificate = [
            "push-cert\0",
            "\n",
            &format!("{command}\n"),
            "push-cert-end\n",
        ];
        super::owned(&[
            packet(&format!("{command}\0 push-options")) + "0000000bci.skip0000PACK",
            certificate.map(packet).concat() + "0000",
        ])
    },
};

fn check(input: &[u8]) {
    let whole = pushed_refs(input, usize::MAX);
    assert_eq!(whole, pushed_refs(input, piece_size(input)));
    for name in whole.into_iter().flatten() {
        assert!(name.starts_with(b"refs/") && !name.windows(2).any(|pair| pair == b".."));
    }
}
