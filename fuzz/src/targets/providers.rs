//! The readers of what a request asks its model provider to reach.

use egressd_payload::{Cause, Payloads, Reach, RequestReader, TopLevelKeys, UploadReader};

use super::piece_size;
use crate::Target;

pub(super) const PROVIDERS: Target = Target {
    name: "providers",
    check,
    seeds: || {
        let request = r#"{"model":"m","tools":[{"type":"web_fetch_20250910","allowed_domains":["a.example"]},{"urlContext":{}}],"input":[{"im\u0061ge_url":"https://a.example/x","args":{"url":[false]}}]}"#;
        let part = "--b\r\nContent-Disposition: form-data; name=";
        super::owned(&[
            request.to_owned(),
            format!(
                "{part}\"f\"; filename=\"f\"\r\n\r\n{{\"custom_id\":\"1\",\"body\":{request}}}\n{part}url\r\n\r\na.example\r\n--b--"
            ),
        ])
    },
};

fn check(input: &[u8]) {
    let [whole, cut] = [usize::MAX, piece_size(input)].map(|size| {
        let (mut reader, mut found) = (RequestReader::default(), Vec::<Reach>::new());
        let read = input
            .chunks(size)
            .try_for_each(|piece| reader.push(piece, &mut found));
        // How a boolean is kept depends on its first letter, so words that are none may differ.
        found.retain(|reach| matches!(reach, Reach::Download(_) | Reach::McpServer(_)));
        read.map(|()| found).ok()
    });
    assert!(whole.is_none() || cut.is_none() || whole == cut);

    let (mut upload, mut keys, mut frames) = (
        UploadReader::for_file(),
        TopLevelKeys::default(),
        Payloads::default(),
    );
    let _ = input
        .chunks(piece_size(input))
        .try_for_each(|piece| -> Result<(), Cause> {
            keys.find_filled(piece, |key| key == "api_key");
            let _ = frames.push(piece, |_, _| Ok(()));
            upload.push(piece, &mut Vec::new())
        });
}
