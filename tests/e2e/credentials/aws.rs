//! boto3 and the AWS CLI sign with placeholders, and the proxy signs again.

use serde_json::json;

use super::aws_mock::{Aws, Keys};
use super::{assert_blind, exposed, json_reply};
use crate::inspection::secret;
use crate::kit::{self, Cmd, World};

const S3: &str = "shop.s3.eu-west-1.amazonaws.com";
const STS: &str = "sts.eu-west-1.amazonaws.com";
const BEDROCK: &str = "bedrock-runtime.eu-west-1.amazonaws.com";

fn policy(source: &str) -> String {
    let hosts = "['*.amazonaws.com']";
    format!("network: {{allow: {hosts}}}\ncredentials: {{aws: {{{source}}}, hosts: {hosts}}}")
}

/// The start of a script, after which `boto JOB` and `aws` are commands.
fn tools(world: &World) -> String {
    let jobs = world.write("/srv/boto_jobs.py", include_str!("boto_jobs.py"));
    let python = world.python();
    format!(
        "boto() {{ {python} {} $1; }}; aws() {{ {python} -m awscli \"$@\"; }}\n",
        jobs.display()
    )
}

fn with_keys(command: Cmd, keys: &Keys) -> Cmd {
    let command = (command.env("AWS_ACCESS_KEY_ID", &keys.id))
        .env("AWS_SECRET_ACCESS_KEY", &keys.secret)
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_DEFAULT_REGION", "eu-west-1");
    (keys.session.iter()).fold(command, |it, session| {
        it.env("AWS_SESSION_TOKEN", &session.0)
    })
}

#[test]
fn boto3_uploads_to_s3_as_it_does_outside_and_presigned_urls_work_or_say_why_not() {
    kit::sealed(|world| {
        let (aws, tools) = (Aws::default(), tools(world));
        let (s3, keys) = (aws.serve(world, S3, "s3"), aws.new_keys(Some(900)));
        aws.serve(world, "shop.s3.amazonaws.com", "s3");
        let direct = world.sh(&format!("{tools}boto s3"));
        with_keys(direct.env("AWS_CA_BUNDLE", kit::SYSTEM_BUNDLE), &keys).ok();
        let outside = std::mem::take(&mut *aws.objects.lock().unwrap());
        assert_eq!(outside["/large"].len(), 9 << 20);

        let script = format!("{tools}boto s3; boto presigned");
        let run = with_keys(exposed(world, &policy(""), &script), &keys).run();
        run.says("got small")
            .says("put 200")
            .says("got shared")
            .ok();
        run.says("presigned URL has expired")
            .says("signature_version='s3v4'");
        let mut inside = aws.objects.lock().unwrap().clone();
        assert!(inside.remove("/a b").is_some() && inside == outside);
        let chunked = Some("STREAMING-UNSIGNED-PAYLOAD-TRAILER");
        let mut sent = s3.requests().into_iter().rev().take(9);
        assert!(sent.any(|it| it.header("x-amz-content-sha256") == chunked));
        assert_blind(world, &run, &aws.secrets());
    });
}

#[test]
fn the_cli_works_from_a_hidden_profile_within_its_regions_and_services() {
    kit::sealed(|world| {
        let (aws, tools) = (Aws::default(), tools(world));
        let (_s3, keys) = (aws.serve(world, S3, "s3"), aws.new_keys(None));
        let others = [
            aws.serve(world, STS, "sts"),
            aws.serve(world, "shop.s3.us-west-2.amazonaws.com", "s3"),
        ];
        world.write("~/.aws/config", "[profile work]\r\nregion = eu-west-1\r\n");
        let profile = format!(
            "[work]\naws_access_key_id={}\naws_secret_access_key = {}",
            keys.id, keys.secret
        );
        world.write("~/.aws/credentials", profile);
        world.write("notes.txt", "from the CLI");
        let stranger = secret("aws-access-key-id");
        let script = format!(
            "{tools}aws --debug s3 cp notes.txt s3://shop/notes
            sign() {{ curl -sS --aws-sigv4 aws:amz:$1 -u $2:x https://$3/; }}
            sign eu-west-1:sts $AWS_ACCESS_KEY_ID {STS}
            sign us-west-2:s3 $AWS_ACCESS_KEY_ID shop.s3.us-west-2.amazonaws.com
            sign eu-west-1:sts {stranger} {STS}"
        );
        let policy = policy("regions: [eu-west-1, eu-west-2], services: s3");
        let run = exposed(world, &policy, &script)
            .env("AWS_PROFILE", "work")
            .run();
        run.says("not for the service sts")
            .says("not for the region us-west-2")
            .ok();
        run.says("credential:foreign");
        assert_eq!(aws.objects.lock().unwrap()["/notes"], b"from the CLI");
        assert!(others.iter().all(|origin| origin.requests().is_empty()));
        assert_blind(world, &run, &aws.secrets());
    });
}

#[test]
fn a_prompt_for_bedrock_is_tokenized_and_then_signed() {
    kit::sealed(|world| {
        let (aws, tools, key) = (Aws::default(), tools(world), secret("groq-key"));
        let (bedrock, keys) = (aws.serve(world, BEDROCK, "bedrock"), aws.new_keys(None));
        world.write("key.txt", &key);
        let run = exposed(world, "use: bedrock", &format!("{tools}boto bedrock"));
        let run = with_keys(run, &keys).run();
        assert_eq!(run.ok().matches("restored True").count(), 2);
        let prompts = bedrock.requests();
        assert!(
            prompts
                .iter()
                .all(|it| it.contains("[REDACTED:groq-key:") && !it.contains(&key))
        );
        assert_blind(world, &run, &aws.secrets());
    });
}

#[test]
fn a_session_is_refreshed_before_it_expires_and_an_assumed_role_is_held_too() {
    kit::sealed(|world| {
        let (aws, tools) = (Aws::default(), tools(world));
        let (s3, vault) = (aws.serve(world, S3, "s3"), aws.clone());
        aws.serve(world, STS, "sts");
        world.origin("vault.example.com").answer(move |_| {
            let Keys {
                id,
                secret,
                session,
            } = vault.new_keys(Some(6));
            let (token, end) = session.unwrap();
            json_reply(json!({
                "Version": 1, "AccessKeyId": id, "SecretAccessKey": secret,
                "SessionToken": token, "Expiration": end.to_string(),
            }))
        });
        let source =
            "command: [curl, -fsS, 'http://vault.example.com'], regions: eu-west-1, services: sts";
        let run = exposed(
            world,
            &policy(source),
            &format!("{tools}boto until_refreshed; boto assume"),
        )
        .run();
        run.says("refreshed")
            .says("as keys-")
            .says("credential:scope")
            .ok();
        run.says("<SecretAccessKey>placeholder<");
        assert!(s3.requests().is_empty());
        world.audit_event(|it| it["rule"] == "credential:issued" && it["verdict"] == "allow");
        assert_blind(world, &run, &aws.secrets());
    });
}
