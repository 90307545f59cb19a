//! Events as OTLP's protobuf messages. The field numbers are those of opentelemetry-proto 1.

use egressd_audit::{Record, Value, Verdict};

const VARINT: u8 = 0;
const FIXED_64: u8 = 1;
const WITH_LENGTH: u8 = 2;
const SEVERITY_INFO: (u64, &str) = (9, "INFO");
const SEVERITY_WARN: (u64, &str) = (13, "WARN");

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    fn number(&mut self, field: u8, number: u64) {
        self.0.push(field << 3 | VARINT);
        self.varint(number);
    }

    fn fixed(&mut self, field: u8, number: u64) {
        self.0.push(field << 3 | FIXED_64);
        self.0.extend(number.to_le_bytes());
    }

    fn bytes(&mut self, field: u8, bytes: impl AsRef<[u8]>) {
        self.0.push(field << 3 | WITH_LENGTH);
        self.varint(bytes.as_ref().len() as u64);
        self.0.extend_from_slice(bytes.as_ref());
    }

    fn nested(&mut self, field: u8, fill: impl FnOnce(&mut Self)) {
        let mut inner = Self::default();
        fill(&mut inner);
        self.bytes(field, inner.0);
    }

    /// A KeyValue, unless the value is empty.
    fn attribute(&mut self, field: u8, key: &str, value: Value<'_>) {
        if matches!(value, Value::Absent | Value::Text("")) {
            return;
        }
        self.nested(field, |pair| {
            pair.bytes(1, key);
            pair.nested(2, |any| match value {
                Value::Text(text) => any.bytes(1, text),
                Value::Flag(flag) => any.number(2, flag.into()),
                Value::Number(number) => any.number(3, number.min(i64::MAX as u64)),
                other => any.bytes(1, other.to_string()),
            });
        });
    }
}

/// The LogRecords of one request.
#[derive(Default)]
pub(super) struct Batch {
    records: Message,
    pub(super) count: u64,
}

impl Batch {
    pub(super) fn size(&self) -> usize {
        self.records.0.len()
    }

    pub(super) fn push(&mut self, record: &Record<'_>) {
        let event = &record.event;
        let (severity, severity_text) = match event.verdict {
            Verdict::Allow => SEVERITY_INFO,
            _ => SEVERITY_WARN,
        };
        let (run, nanoseconds) = (record.run.to_string(), record.time.saturating_mul(1000));
        let summary = [event.verdict.as_str(), event.host, event.target];
        let summary: Vec<_> = summary.into_iter().filter(|it| !it.is_empty()).collect();
        self.count += 1;
        self.records.nested(2, |out| {
            out.fixed(1, nanoseconds.max(0).unsigned_abs());
            out.number(2, severity);
            out.bytes(3, severity_text);
            // Viewers show the body as a line, in which an agent's text must start no other.
            let body = summary.join(" ").replace(char::is_control, " ");
            out.nested(5, |any| any.bytes(1, body));
            for (key, value) in [
                ("egressd.id", record.id.unsigned_abs().into()),
                ("egressd.run", run.as_str().into()),
                ("egressd.seq", record.seq.unsigned_abs().into()),
                ("egressd.kind", event.kind.as_str().into()),
                ("egressd.verdict", event.verdict.as_str().into()),
                ("egressd.client", event.client.into()),
                ("egressd.host", event.host.into()),
                (
                    "egressd.port",
                    (event.port > 0).then_some(event.port).into(),
                ),
                ("egressd.target", event.target.into()),
                ("egressd.rule", event.rule.into()),
                ("egressd.reason", event.reason.into()),
                ("egressd.bytes_up", event.bytes_up.into()),
                ("egressd.bytes_down", event.bytes_down.into()),
                ("egressd.count", event.count.into()),
                (
                    "log.record.uid",
                    Value::Text(&format!("{run}-{}", record.seq)),
                ),
            ] {
                out.attribute(6, key, value);
            }
            for (name, value) in event.details {
                out.attribute(6, &format!("egressd.details.{name}"), *value);
            }
            out.fixed(11, nanoseconds.max(0).unsigned_abs());
            out.bytes(12, format!("egressd.{}", event.kind));
        });
    }

    /// An ExportLogsServiceRequest. Of a `resource` key that is repeated, the last counts.
    pub(super) fn request(&self, resource: &[(String, String)]) -> Vec<u8> {
        let mut request = Message::default();
        request.nested(1, |logs| {
            logs.nested(1, |out| {
                for (index, (key, value)) in resource.iter().enumerate() {
                    if resource[index + 1..].iter().all(|later| later.0 != *key) {
                        out.attribute(1, key, value.as_str().into());
                    }
                }
            });
            logs.nested(2, |scoped| {
                scoped.nested(1, |scope| scope.bytes(1, "egressd"));
                scoped.0.extend_from_slice(&self.records.0);
            });
        });
        request.0
    }
}

/// How many records an ExportLogsServiceResponse says were rejected.
pub(super) fn rejected(response: &[u8]) -> u64 {
    fn first_field(bytes: &[u8], kind: u8) -> Option<(u64, &[u8])> {
        let bytes = bytes.strip_prefix(&[1 << 3 | kind])?;
        let (digits, rest) = bytes.split_at(bytes.iter().position(|byte| *byte < 0x80)? + 1);
        let add = |number: u64, byte: &u8| number << 7 | u64::from(byte & 0x7f);
        Some((digits.iter().rev().fold(0, add), rest))
    }
    let count = first_field(response, WITH_LENGTH).and_then(|(_, rest)| first_field(rest, VARINT));
    count.map_or(0, |(count, _)| count)
}
