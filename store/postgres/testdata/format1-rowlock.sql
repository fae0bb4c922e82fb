-- Storage format 1. Never edit this file.
CREATE TABLE IF NOT EXISTS "old_rowlock_meta" (
  one      boolean PRIMARY KEY DEFAULT true CHECK (one),
  format   integer NOT NULL,
  strategy text    NOT NULL,
  scope    text    NOT NULL -- random, and part of each advisory lock's key
);
INSERT INTO "old_rowlock_meta" VALUES (true, 1, 'rowlock', gen_random_uuid()) ON CONFLICT DO NOTHING;
CREATE TABLE IF NOT EXISTS "old_rowlock" (
  seq     bigint      GENERATED ALWAYS AS IDENTITY, -- the token
  session bigint      NOT NULL,
  since   timestamptz NOT NULL DEFAULT clock_timestamp(),
  backend integer     NOT NULL,
  name    bytea       NOT NULL,
  id      text        NOT NULL COLLATE "C",
  owner   bytea       NOT NULL,
  PRIMARY KEY (name, session)
);
CREATE TABLE IF NOT EXISTS "old_rowlock_names" (name bytea PRIMARY KEY, made timestamptz NOT NULL DEFAULT now());
CREATE OR REPLACE FUNCTION "old_rowlock_await"(name_ bytea) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM "old_rowlock_names" WHERE name = name_ FOR UPDATE;
  RETURN FOUND;
EXCEPTION WHEN lock_not_available THEN
  RETURN false;
END $$;
INSERT INTO old_rowlock OVERRIDING SYSTEM VALUE VALUES (1000000000000000, 7, now(), 1, 'job', 'AAAAAAAAAAAAAAAAAAAAAAAAAA', 'dead holder');
SELECT setval('old_rowlock_seq_seq', 1000000000000000);
