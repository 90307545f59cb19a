-- What an archive of format 1 gains beside its tables. Earlier releases take no notice of it.

-- Each log's signed word on which of its runs are going.
CREATE TABLE IF NOT EXISTS egressd_pulses (log integer PRIMARY KEY, pulse bytea NOT NULL);

CREATE OR REPLACE FUNCTION egressd_number(bytes bytea) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$ SELECT ('x' || encode(bytes, 'hex'))::bit(64)::bigint $$;

-- The fields that follow a body's fixed start. docs/audit.md gives the encoding.
CREATE OR REPLACE FUNCTION egressd_fields(body bytea, OUT client text, OUT host text, OUT port integer,
  OUT target text, OUT rule text, OUT reason text, OUT bytes_up bigint, OUT bytes_down bigint,
  OUT details jsonb)
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
  place integer := 15;
  step integer := 0;
  form integer;
  byte integer;
  shift integer;
  amount bigint;
  piece bytea;
  words text;
  label text;
BEGIN
  details := '{}';
  WHILE place < length(body) LOOP
    -- Eight fields come first, and then a name and a typed value in turn.
    IF step > 8 AND step % 2 = 1 THEN
      form := get_byte(body, place);
      place := place + 1;
    ELSE
      form := CASE WHEN step IN (2, 6, 7) THEN 2 ELSE 1 END;
    END IF;
    IF form = 4 THEN
      words := concat_ws('.', get_byte(body, place), get_byte(body, place + 1),
        get_byte(body, place + 2), get_byte(body, place + 3));
      place := place + 4;
    ELSIF form = 5 THEN
      words := regexp_replace(encode(substr(body, place + 1, 16), 'hex'), '(....)(?=.)', '\1:', 'g');
      words := '[' || host(words::inet) || ']';
      place := place + 16;
    END IF;
    -- Every form has one number: a length, a value, a flag or a port.
    amount := 0;
    shift := 0;
    LOOP
      byte := get_byte(body, place);
      place := place + 1;
      amount := amount | ((byte & 127)::bigint << shift);
      EXIT WHEN byte < 128;
      shift := shift + 7;
    END LOOP;
    IF form = 1 THEN
      piece := substr(body, place + 1, amount::integer);
      place := place + amount;
      -- Text here cannot hold NUL, and one event that has it must not fail every query.
      WHILE position('\x00'::bytea IN piece) > 0 LOOP
        piece := overlay(piece PLACING '\xefbfbd'::bytea FROM position('\x00'::bytea IN piece) FOR 1);
      END LOOP;
      words := convert_from(piece, 'UTF8');
    END IF;
    IF step >= 8 AND step % 2 = 0 THEN
      label := words;
    ELSIF step > 8 THEN
      details := details || jsonb_build_object(label, CASE form WHEN 1 THEN to_jsonb(words)
        WHEN 2 THEN to_jsonb(amount) WHEN 3 THEN to_jsonb(amount <> 0)
        ELSE to_jsonb(words || ':' || amount) END);
    ELSIF step = 0 THEN client := nullif(words, '');
    ELSIF step = 1 THEN host := nullif(words, '');
    ELSIF step = 2 THEN port := nullif(amount, 0);
    ELSIF step = 3 THEN target := nullif(words, '');
    ELSIF step = 4 THEN rule := nullif(words, '');
    ELSIF step = 5 THEN reason := nullif(words, '');
    ELSIF step = 6 THEN bytes_up := amount;
    ELSE bytes_down := amount;
    END IF;
    step := step + 1;
  END LOOP;
END $$;

-- It reads the signed bytes themselves, so it cannot disagree with what `audit verify` checks.
CREATE OR REPLACE VIEW egressd_audit AS
SELECT logs.name AS replica, events.id,
  to_timestamp(egressd_number(substr(body, 2, 8)) / 1e6::float8) AS time,
  span.run, span.first_seq + events.id - span.first_id AS seq,
  (ARRAY[KINDS])[get_byte(body, 13)] AS kind,
  (ARRAY[VERDICTS])[get_byte(body, 14)] AS verdict,
  client, host, port, target, rule, reason, bytes_up, bytes_down,
  egressd_number('\x00000000'::bytea || substr(body, 10, 4)) AS count, details
FROM egressd_events AS events
LEFT JOIN egressd_logs AS logs USING (log)
LEFT JOIN LATERAL (SELECT run, first_id, egressd_number(substr(seal, 11, 8)) AS first_seq
  FROM egressd_spans WHERE log = events.log AND first_id <= events.id
  ORDER BY first_id DESC LIMIT 1) AS span ON true
LEFT JOIN LATERAL egressd_fields(body) ON true;
