-- Storage format 1. Never edit this file.
CREATE TABLE IF NOT EXISTS "old_advisory_meta" (
  one      boolean PRIMARY KEY DEFAULT true CHECK (one),
  format   integer NOT NULL,
  strategy text    NOT NULL,
  scope    text    NOT NULL -- random, and part of each advisory lock's key
);
INSERT INTO "old_advisory_meta" VALUES (true, 1, 'advisory', gen_random_uuid()) ON CONFLICT DO NOTHING;
CREATE TABLE IF NOT EXISTS "old_advisory" (
  seq     bigint      GENERATED ALWAYS AS IDENTITY, -- the token
  session bigint      NOT NULL,
  since   timestamptz NOT NULL DEFAULT clock_timestamp(),
  backend integer     NOT NULL,
  name    bytea       NOT NULL,
  id      text        NOT NULL COLLATE "C",
  owner   bytea       NOT NULL,
  PRIMARY KEY (name, session)
);
CREATE OR REPLACE FUNCTION "old_advisory_await"(key bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_advisory_lock(key);
  RETURN true;
EXCEPTION WHEN lock_not_available THEN
  RETURN EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid() AND granted
    AND (classid::bigint << 32 | objid::bigint) = key);
END $$;
INSERT INTO old_advisory OVERRIDING SYSTEM VALUE VALUES (1000000000000000, 7, now(), 1, 'job', 'AAAAAAAAAAAAAAAAAAAAAAAAAA', 'dead holder');
SELECT setval('old_advisory_seq_seq', 1000000000000000);
