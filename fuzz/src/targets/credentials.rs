//! What the credentials stage reads: a client's AWS signature, and a token endpoint's documents.

use egressd_proxy::fuzzing;

use super::owned;
use crate::Target;

pub(super) const SIGNATURES: Target = Target {
    name: "aws-signatures",
    check: |input| {
        // A scope goes out unscanned in the new signature, so it must be too plain to carry much.
        for name in fuzzing::aws_scope(input).into_iter().flatten() {
            assert!(name.len() <= 40 && !name.contains(['/', ',', ' ']));
        }
    },
    seeds: || {
        owned(&[
            "AWS4-HMAC-SHA256 Credential=id/20260101/eu-west-1/s3/aws4_request, SignedHeaders=host, Signature=0f",
            "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=id%2F20260101%2Fr%2Fs3%2Faws4_request&X-Amz-Date=20260101T000000Z&X-Amz-Expires=60&X-Amz-SignedHeaders=host",
            "AWS id:signature",
        ])
    },
};

pub(super) const DOCUMENTS: Target = Target {
    name: "token-documents",
    check: |input| {
        assert_eq!(fuzzing::replace_fields(input, &mut |_, _| None), None);
        // Once every field has been replaced, a second reading finds no other value.
        if let Some(replaced) = fuzzing::replace_fields(input, &mut |_, _| Some("new".into())) {
            fuzzing::replace_fields(&replaced, &mut |_, value| {
                assert_eq!(value, "new");
                None
            });
        }
    },
    seeds: || {
        owned(&[
            r#"{"access_token":"a","more":[{"token":"b"}],"expires_in":1}"#,
            "<Credentials><AccessKeyId>a</AccessKeyId><n:SessionToken k='v'>b</n:SessionToken></Credentials>",
            "grant_type=refresh_token&refresh_token=a%2Fb",
        ])
    },
};
