//! The hosts that vendors' own tools use, and the tokens that belong there.

use crate::inspection::secret;
use crate::kit;

#[test]
fn presets_reach_their_vendors_other_hosts_and_no_strangers() {
    kit::sealed(|world| {
        let table: [(&str, &[&str], &str); 6] = [
            (
                "github",
                &[
                    "results-receiver.actions.githubusercontent.com",
                    "productionresultssa17.blob.core.windows.net",
                    "any.pkg.github.com",
                ],
                "stranger.blob.core.windows.net",
            ),
            (
                "gitlab",
                &["images.gitlab.com", "cdn.images.gitlab-static.net"],
                "stranger.gitlab.io",
            ),
            (
                "claude-code",
                &["mcp-proxy.anthropic.com"],
                "downloads.claude.ai",
            ),
            (
                "vertex",
                &[
                    "europe-west9-aiplatform.googleapis.com",
                    "aiplatform.eu.rep.googleapis.com",
                ],
                "storage.googleapis.com",
            ),
            (
                "bedrock",
                &[
                    "bedrock-runtime.eu-south-2.amazonaws.com",
                    "bedrock-mantle.us-east-1.api.aws",
                ],
                "s3.us-east-1.amazonaws.com",
            ),
            (
                "azure-openai",
                &[
                    "mine.services.ai.azure.com",
                    "mine.cognitiveservices.azure.com",
                ],
                "mine.azurewebsites.net",
            ),
        ];
        for (preset, hosts, stranger) in table {
            let reaches = |host: &str| {
                let origin = world.https(host);
                world
                    .sandboxed(["--use", preset], &format!("curl -s https://{host}/"))
                    .run();
                origin.requests().len() == 1
            };
            assert!(
                hosts.iter().copied().all(reaches) && !reaches(stranger),
                "{preset}"
            );
        }
    });
}

#[test]
fn a_token_passes_at_its_own_vendor_whether_held_or_not() {
    kit::sealed(|world| {
        for (preset, variable, rule, host) in [
            (
                "github",
                "GH_TOKEN",
                "github-pat-classic",
                "any.pkg.github.com",
            ),
            (
                "claude-code",
                "CLAUDE_CODE_OAUTH_TOKEN",
                "anthropic-oauth-access",
                "mcp-proxy.anthropic.com",
            ),
            (
                "bedrock",
                "AWS_BEARER_TOKEN_BEDROCK",
                "aws-bedrock-long",
                "bedrock-mantle.eu-west-1.api.aws",
            ),
        ] {
            let (origin, token) = (world.https(host), secret(rule));
            let send = |text: &str| {
                let script =
                    format!("curl -fsS -H \"Authorization: Bearer {text}\" https://{host}/");
                world.sandboxed(["--use", preset], &script)
            };
            send(&format!("${variable}")).env(variable, &token).ok();
            world.write("login", &token);
            send("$(cat login)").ok();
            assert_eq!(
                origin
                    .requests()
                    .iter()
                    .filter(|it| it.contains(&token))
                    .count(),
                2
            );
        }
    });
}

#[test]
fn an_agents_folder_may_be_moved_by_its_own_variable() {
    kit::sealed(|world| {
        let moved = world.mkdir("~/moved");
        for (preset, variable, login) in [
            ("copilot", "COPILOT_HOME", "config.json"),
            ("gemini-cli", "GEMINI_CLI_HOME", ".gemini/oauth_creds.json"),
        ] {
            let run = |flags: &[&str], script: String| {
                (world.sandboxed(flags.iter().copied(), &script))
                    .env(variable, &moved)
                    .run()
            };
            run(&["--use", preset], format!("echo token > ~/moved/{login}")).ok();
            assert_eq!(world.read(moved.join(login)), "token\n");
            assert_eq!(run(&[], format!("cat ~/moved/{login}")).ok(), "");
        }
    });
}
