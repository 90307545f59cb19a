CREATE INDEX IF NOT EXISTS egressd_events_time ON egressd_events
USING brin (to_timestamp(egressd_number(substr(body, 2, 8)) / 1e6::float8)) WITH (autosummarize);
