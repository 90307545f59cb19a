//! The reader of the tokens that a model's reply used.

use egressd_payload::UsageReader;

use super::piece_size;
use crate::Target;

pub(super) const USAGE: Target = Target {
    name: "usage",
    check,
    seeds: || {
        let reply = r#"{"model":"m","content":[{"text":"a"}],"usage":{"input_tokens":12,"output_tokens":3,"iterations":[{"input_tokens":9}]}}"#;
        super::owned(&[
            reply.into(),
            format!("event: a\r\ndata: {reply}\r\n\r\ndata: [DONE]\n\n").into_bytes(),
            [&[0x81, reply.len() as u8], reply.as_bytes()].concat(),
        ])
    },
};

fn check(input: &[u8]) {
    for new in [UsageReader::default, UsageReader::for_websocket] {
        let [whole, cut] = [usize::MAX, piece_size(input)].map(|size| {
            let mut reader = new();
            input.chunks(size).for_each(|piece| reader.push(piece));
            let usage = reader.usage(0);
            // How much counts as unreadable depends on where the pieces end.
            (
                usage.input,
                usage.cached,
                reader.take_ended().map(|it| it.input),
            )
        });
        assert_eq!(whole, cut);
    }
}
