//! A gateway under every kind of abuse at once, round after round, while good clients check each
//! byte. SOAK_SECONDS lengthens it.

mod abuse;
mod good;
mod origins;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::kit::{self, Gateway, Signal, World};
pub(crate) use good::trusting;
use origins::Origins;

const ROUNDS: usize = 4;
const DEFAULT_SECONDS: u64 = 12;
/// Leaves traffic 768, of which the crowd may take 576.
const DESCRIPTORS: usize = 1024;
const CROWD: usize = 650;
/// The most that one actor does in a round.
const MAX_ACTS: usize = 100_000;

/// What the actors share.
struct Scene<'s> {
    world: &'s World,
    gateway: &'s Gateway<'s>,
    tls: std::sync::Arc<rustls::ClientConfig>,
    secret: String,
    bomb: Vec<u8>,
    is_over: AtomicBool,
    /// Odd while a crowd holds every descriptor, when a good client may be turned away.
    crowds: AtomicU64,
    served: AtomicU64,
    abuses: AtomicU64,
}

fn policy(number: usize) -> String {
    format!(
        "network:\n  inspect: all\n  deny: [forbidden.example]\n  passthrough: ['good.example:7']\n  \
         allow: ['*.example', 'good.example:7', 'host{number}.test']\n  \
         hosts: {{host{number}.test: 127.0.0.1}}\ndlp: {{responses: redact}}\n"
    )
}

#[test]
fn abuse_costs_good_clients_nothing_and_leaves_nothing_behind() {
    let seconds =
        std::env::var("SOAK_SECONDS").map_or(DEFAULT_SECONDS, |text| text.parse().unwrap());
    kit::allow_more_time(Duration::from_secs(seconds));
    kit::sealed(|world| {
        let origins = Origins::start(world);
        let limit = format!("--nofile={DESCRIPTORS}");
        let serve = [
            "egressd",
            "serve",
            "--threads",
            "2",
            "--policy",
            &world.policy(&policy(0)),
        ];
        let gateway = world.serve_with(world.cmd("prlimit").arg(limit).args(serve));
        let scene = Scene {
            world,
            gateway: &gateway,
            tls: trusting(&world.egressd(["ca"]).ok()),
            secret: egressd_dlp::samples::Generator::new(9)
                .sample("github-pat-classic")
                .unwrap()
                .secret,
            bomb: origins.bomb.clone(),
            is_over: AtomicBool::new(false),
            crowds: AtomicU64::new(0),
            served: AtomicU64::new(0),
            abuses: AtomicU64::new(0),
        };
        let length = Duration::from_secs(seconds) / ROUNDS as u32;
        let rests: Vec<_> = (0..ROUNDS)
            .map(|number| scene.round(number, length, &origins))
            .collect();
        let (served, abuses) = (scene.served.load(SeqCst), scene.abuses.load(SeqCst));
        println!(
            "{served} good exchanges, {abuses} abuses; after each round, descriptors and MiB: {rests:?}"
        );

        let ((descriptors, _), (_, memory), last) = (rests[0], rests[1], rests[ROUNDS - 1]);
        kit::wait_until(
            "the descriptors are as few as after the first round",
            || scene.descriptors() <= descriptors + 16,
        );
        assert!(last.1 <= memory + memory / 4 + 16, "memory grows");
        origins.assert_nothing_forbidden_arrived(&scene.secret);
        drop(scene);
        gateway.stop().exits(0);
        world.egressd(["audit", "verify"]).ok();
    });
}

impl Scene<'_> {
    /// Gives the gateway's descriptors and MiB of memory once it is at rest again.
    fn round(&self, number: usize, length: Duration, origins: &Origins) -> (usize, u64) {
        self.is_over.store(false, SeqCst);
        let (end, mut reloads) = (Instant::now() + length, 0);
        scope(|threads| {
            for (seed, act) in good::ALL.iter().enumerate() {
                threads.spawn(move || {
                    self.repeat(number * 100 + seed, |random| self.be_served(*act, random))
                });
            }
            for (seed, act) in abuse::ALL.iter().enumerate() {
                let abuse = move |random: &mut Rng| {
                    let _ = act(self, random);
                    self.abuses.fetch_add(1, SeqCst);
                };
                threads.spawn(move || self.repeat(number * 100 + seed, abuse));
            }
            while Instant::now() < end {
                reloads += 1;
                origins.rebind(self.world, reloads);
                self.world.policy(&if reloads % 5 == 0 {
                    "network: [".into()
                } else {
                    policy(reloads)
                });
                self.gateway.process.signal(Signal::HUP);
                sleep(Duration::from_millis(150));
                if reloads % 40 == 5 {
                    self.crowd();
                }
            }
            self.is_over.store(true, SeqCst);
        });
        self.rest(number)
    }

    fn repeat(&self, seed: usize, mut act: impl FnMut(&mut Rng)) {
        let mut random = Rng::with_seed(seed as u64);
        for _ in 0..MAX_ACTS {
            act(&mut random);
            if self.is_over.load(SeqCst) {
                break;
            }
            sleep(Duration::from_millis(random.u64(2..20)));
        }
    }

    fn be_served(&self, act: Act, random: &mut Rng) {
        let before = self.crowds.load(SeqCst);
        match act(self, random) {
            Ok(()) => _ = self.served.fetch_add(1, SeqCst),
            Err(_) if before % 2 == 1 || before != self.crowds.load(SeqCst) => {}
            Err(error) => panic!("a good client was not served: {error}"),
        }
    }

    fn crowd(&self) {
        self.crowds.fetch_add(1, SeqCst);
        let closed = || {
            let series = "egressd_budget_evictions_total{resource=\"descriptors\"}";
            self.gateway.metric(series).unwrap()
        };
        let before = closed();
        let crowd: Vec<_> = (0..CROWD).map(|_| self.gateway.connect()).collect();
        kit::wait_until("its oldest make way", || closed() > before);
        drop(crowd);
        kit::wait_until("the crowd is gone", || self.open_connections() < 100.0);
        self.crowds.fetch_add(1, SeqCst);
    }

    fn open_connections(&self) -> f64 {
        self.gateway.metric("egressd_open_connections").unwrap()
    }

    fn rest(&self, number: usize) -> (usize, u64) {
        kit::wait_until("every connection is closed", || {
            self.open_connections() == 0.0
        });
        // A change to `hosts` drops the pools.
        let reloads = || {
            self.gateway
                .metric("egressd_reloads_total{result=\"applied\"}")
        };
        let before = reloads();
        self.world.policy(&policy(usize::MAX - number));
        kit::wait_until("a reload", || reloads() > before);
        // The pools close in the background. Reading too early only gives a more lenient baseline.
        sleep(Duration::from_millis(300));
        let status = format!("/proc/{}/status", self.gateway.process.pid());
        let status = std::fs::read_to_string(status).unwrap();
        let memory = status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:"))
            .unwrap();
        (
            self.descriptors(),
            memory.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10,
        )
    }

    fn descriptors(&self) -> usize {
        // Pipes are kept for reuse, up to a fixed number.
        let is_counted = |file: &std::fs::DirEntry| {
            file.path()
                .read_link()
                .is_ok_and(|to| !to.to_string_lossy().starts_with("pipe:"))
        };
        std::fs::read_dir(format!("/proc/{}/fd", self.gateway.process.pid()))
            .unwrap()
            .flatten()
            .filter(is_counted)
            .count()
    }
}

type Act = fn(&Scene, &mut Rng) -> std::io::Result<()>;
