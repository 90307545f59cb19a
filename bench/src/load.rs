//! Shapes of load. Each fails at the first response that is not the one expected.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::client::{Connection, Driver, Route, block_on};
use crate::nginx::SMALL_BYTES;

pub(crate) const CONNECTIONS: usize = 64;
pub(crate) const WARM_UP: Duration = Duration::from_millis(150);
pub(crate) const SAMPLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Connections {
    KeptAlive,
    NewEachTime,
}

/// Clients that ask for the small file as fast as answers come. Their connections outlast a
/// burst, so that one after the warm-up holds no handshakes.
pub(crate) struct FlatOut {
    route: Route,
    request: Arc<[u8]>,
    connections: Connections,
    clients: usize,
    open: Vec<Connection>,
    driver: Driver,
}

impl FlatOut {
    pub(crate) fn new(route: &Route, request: &[u8], connections: Connections) -> Result<Self> {
        Ok(Self {
            route: route.clone(),
            request: request.into(),
            connections,
            clients: CONNECTIONS,
            open: Vec::new(),
            driver: Driver::new()?,
        })
    }

    pub(crate) fn clients(self, clients: usize) -> Self {
        Self { clients, ..self }
    }

    /// Keeps asking for `time`, and gives the count of answers.
    pub(crate) fn burst(&mut self, time: Duration) -> Result<u64> {
        self.driver.run(async {
            let end = Instant::now() + time;
            let mut clients = JoinSet::new();
            for _ in 0..self.clients {
                let (route, request) = (self.route.clone(), Arc::clone(&self.request));
                let (mut kept, keep) =
                    (self.open.pop(), self.connections == Connections::KeptAlive);
                clients.spawn(async move {
                    let mut done = 0;
                    while Instant::now() < end {
                        let mut connection = match kept {
                            Some(connection) => connection,
                            None => route.open().await?,
                        };
                        connection.fetch(&request, SMALL_BYTES).await?;
                        kept = keep.then_some(connection);
                        done += 1;
                    }
                    anyhow::Ok((done, kept))
                });
            }
            let mut total = 0;
            for client in clients.join_all().await {
                let (done, kept) = client?;
                total += done;
                self.open.extend(kept);
            }
            Ok(total)
        })
    }
}

/// Asks for the small file `rate` times a second, and gives each request's seconds. They count
/// from when it was due, so a stall is charged to every request that it delays.
pub(crate) fn paced(route: &Route, request: &[u8], rate: f64) -> Result<Vec<f64>> {
    let request: Arc<[u8]> = request.into();
    block_on(async {
        let mut clients = JoinSet::new();
        let mut queues = Vec::new();
        for _ in 0..CONNECTIONS {
            let mut connection = route.open().await?;
            connection.fetch(&request, SMALL_BYTES).await?;
            let (queue, mut due_times) = mpsc::unbounded_channel::<Instant>();
            queues.push(queue);
            let request = Arc::clone(&request);
            clients.spawn(async move {
                let mut seconds = Vec::new();
                while let Some(due) = due_times.recv().await {
                    connection.fetch(&request, SMALL_BYTES).await?;
                    seconds.push(due.elapsed().as_secs_f64());
                }
                anyhow::Ok(seconds)
            });
        }
        // A thread keeps time, since tokio's timers are coarser than these latencies.
        std::thread::spawn(move || {
            let start = Instant::now();
            for number in 0..(rate * SAMPLE.as_secs_f64()) as usize {
                let due = start + Duration::from_secs_f64(number as f64 / rate);
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                let _ = queues[number % CONNECTIONS].send(due);
            }
        });
        let seconds: Result<Vec<_>> = clients.join_all().await.into_iter().collect();
        Ok(seconds?.concat())
    })
}
