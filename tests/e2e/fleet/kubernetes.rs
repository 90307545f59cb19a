//! The pods of deploy/kubernetes, played by processes with their arguments, mounts and variables.

use serde_json::{Map, Value};

use super::deployed;
use crate::inspection::secret;
use crate::kit::{self, Origin, Process, World};

/// A container's `/` is this folder of the workspace.
const ROOT: &str = "pod";

fn objects(world: &World, python: &str, file: &str) -> Vec<Value> {
    let to_json =
        "import json, sys, yaml\nfor one in yaml.safe_load_all(sys.stdin): print(json.dumps(one))";
    let convert = world.cmd(python).args(["-c", to_json]);
    convert
        .stdin(deployed(&format!("kubernetes/{file}")))
        .run()
        .json_lines()
}

#[track_caller]
fn named<'v>(list: &'v Value, name: &Value) -> &'v Value {
    let mut items = list.as_array().unwrap().iter();
    items.find(|item| item["name"] == *name).unwrap()
}

fn pod(objects: &[Value]) -> &Value {
    let mut pods = objects
        .iter()
        .map(|object| &object["spec"]["template"]["spec"]);
    pods.find(|pod| pod.is_object()).unwrap()
}

fn config_map<'v>(objects: &'v [Value], name: &Value) -> &'v Map<String, Value> {
    let is_it =
        |object: &&Value| object["kind"] == "ConfigMap" && object["metadata"]["name"] == *name;
    objects.iter().find(is_it).unwrap()["data"]
        .as_object()
        .unwrap()
}

fn rooted(world: &World, text: &Value) -> String {
    let (text, root) = (
        text.as_str().unwrap(),
        world.path(ROOT).display().to_string(),
    );
    match text.starts_with('/') {
        true => format!("{root}{text}"),
        false => text.replace("=/", &format!("={root}/")),
    }
}

fn arguments(world: &World, container: &Value) -> Vec<String> {
    let words = container["args"].as_array().unwrap().iter();
    words.map(|word| rooted(world, word)).collect()
}

/// Starts the container `egressd` with an empty state folder. It goes without the stores.
fn start_gateway(world: &World, objects: &[Value], list: &str) -> Process {
    let (pod, name) = (pod(objects), Value::from("egressd"));
    let container = named(&pod[list], &name);
    for mount in container["volumeMounts"].as_array().unwrap() {
        let folder = rooted(world, &mount["mountPath"]);
        if mount["name"] == "spool" {
            let _ = std::fs::remove_dir_all(folder);
            continue;
        }
        let volume = named(&pod["volumes"], &mount["name"]);
        if volume["configMap"].is_object() {
            for (file, text) in config_map(objects, &volume["configMap"]["name"]) {
                world.write(format!("{folder}/{file}"), text.as_str().unwrap());
            }
        } else if volume["secret"]["secretName"] == "egressd-ca" {
            // As `kubectl create secret tls` names them.
            world.write(format!("{folder}/tls.crt"), world.read("ca/ca.pem"));
            world.write(format!("{folder}/tls.key"), world.read("ca/ca.key"));
        }
    }
    let mut words = arguments(world, container);
    words.retain(|word| {
        !["--postgres", "--redis", "--replicas"]
            .iter()
            .any(|flag| word.starts_with(flag))
    });
    let gateway = world.egressd([]).args(words).spawn();
    gateway.wait_for_stderr("listening");
    gateway
}

/// Runs the init container `trust`, and gives the agent's variables, which must be what it prints.
fn agents_variables(world: &World, objects: &[Value]) -> Vec<(String, String)> {
    let pod = pod(objects);
    let trust = named(&pod["initContainers"], &"trust".into());
    let agent = named(&pod["containers"], &"agent".into());
    let [written, read] = [trust, agent].map(|container| {
        named(&container["volumeMounts"], &"trust".into())["mountPath"]
            .as_str()
            .unwrap()
    });
    assert_eq!(written, read);
    assert!(
        trust["args"]
            .as_array()
            .unwrap()
            .contains(&format!("--dir={read}").into())
    );
    let printed = world
        .egressd(["--json"])
        .args(arguments(world, trust))
        .run()
        .json_lines();
    let listed = config_map(objects, &agent["envFrom"][0]["configMapRef"]["name"]).iter();
    let listed: Vec<_> = listed
        .map(|(name, value)| (name.clone(), rooted(world, value)))
        .collect();
    assert_eq!(printed, [Value::from_iter(listed.clone())]);
    listed
}

fn is_served_and_scanned(world: &World, variables: &[(String, String)], origin: &Origin) {
    let curl = |data: &str| {
        let curl = world
            .cmd("curl")
            .args(["-sS", "-d", data, "https://example.com/"]);
        variables
            .iter()
            .fold(curl, |curl, (name, value)| curl.env(name, value))
            .ok()
    };
    let before = origin.requests().len();
    assert_eq!(curl("plain"), "hello from example.com");
    assert!(curl(&secret("github-pat-classic")).contains("egressd denied"));
    assert_eq!(origin.requests().len(), before + 1);
}

#[test]
fn an_agent_that_has_trusted_one_replica_is_served_and_scanned_by_the_next() {
    kit::sealed(|world| {
        let (origin, python) = (world.https("example.com"), world.python());
        world.host_at("egressd.egressd.svc", "127.0.0.1");
        let [gateway, agents] =
            ["gateway.yaml", "agents.yaml"].map(|file| objects(world, &python, file));
        world.egressd(["ca", "--create", "ca"]).ok();
        let mut variables = None;
        for _ in 0..2 {
            let replica = start_gateway(world, &gateway, "containers");
            let variables = variables.get_or_insert_with(|| agents_variables(world, &agents));
            is_served_and_scanned(world, variables, &origin);
            replica.signal(kit::Signal::TERM);
            replica.wait().ok();
        }
    });
}

#[test]
fn a_pod_with_no_proxy_setting_gets_the_web_ports_and_sends_no_query_out() {
    kit::sealed_as_root(|world| {
        let (_origins, python) = (
            [world.https("example.com"), world.http("example.com")],
            world.python(),
        );
        let [gateway, agents] =
            ["gateway.yaml", "agents.yaml"].map(|file| objects(world, &python, file));
        world.egressd(["ca", "--create", "ca"]).ok();
        let _replica = start_gateway(world, &gateway, "containers");
        // As kube-proxy does, with a relay that hides the dialled port.
        let is_it = |it: &&Value| it["kind"] == "Service" && it["metadata"]["name"] == "egressd";
        let service = &gateway.iter().find(is_it).unwrap()["spec"];
        let address = world.host(service["clusterIP"].as_str().unwrap());
        let admitted = &agents[1]["spec"]["egress"][0]["ports"].as_array().unwrap();
        let ports = &named(&pod(&gateway)["containers"], &"egressd".into())["ports"];
        let relay = |port: &Value| {
            let protocol = port["protocol"].as_str().unwrap_or("TCP");
            let target = &named(ports, &port["targetPort"])["containerPort"];
            assert!(admitted.contains(&serde_json::json!({"protocol": protocol, "port": target})));
            let kind = if protocol == "TCP" {
                "LISTEN"
            } else {
                "RECVFROM"
            };
            let from = format!("{protocol}4-{kind}:{},bind={address},fork", port["port"]);
            let to = format!("{protocol}4:127.0.0.1:{target}");
            let relay = world.cmd("socat").args(["-d", "-d", &from, &to]).spawn();
            relay.wait_for_stderr(" on ");
            relay
        };
        let ports = service["ports"].as_array().unwrap().iter();
        // In a cluster the proxy port is another machine's.
        let _relays: Vec<_> = ports
            .filter(|it| it["name"] != "proxy")
            .map(relay)
            .collect();

        assert_eq!(pod(&agents)["dnsPolicy"], "None");
        let server = pod(&agents)["dnsConfig"]["nameservers"][0]
            .as_str()
            .unwrap();
        world.write("resolv.conf", format!("nameserver {server}\n"));
        let curl = |url: &str| {
            let script =
                "mount --bind resolv.conf /etc/resolv.conf && curl -sS --cacert ca/ca.pem $0";
            (world.cmd("unshare").args(["-m", "sh", "-c", script, url])).run()
        };
        for url in ["http://example.com/", "https://example.com/"] {
            assert_eq!(curl(url).ok(), "hello from example.com");
        }
        curl("http://secret.unlisted.test/").says("egressd denied secret.unlisted.test:80");
        assert_eq!(world.dns.queries_for("secret.unlisted.test"), 0);
    });
}

#[test]
fn an_agent_beside_a_sidecar_is_served_and_scanned() {
    kit::sealed(|world| {
        let origin = world.https("example.com");
        let objects = objects(world, &world.python(), "sidecar.yaml");
        let order = pod(&objects)["initContainers"].as_array().unwrap().iter();
        let order: Vec<_> = order.map(|container| &container["name"]).collect();
        assert_eq!(order, ["confine", "egressd", "trust"]);
        let _sidecar = start_gateway(world, &objects, "initContainers");
        is_served_and_scanned(world, &agents_variables(world, &objects), &origin);
    });
}
