CREATE TABLE IF NOT EXISTS {table} (
  seq      bigint  GENERATED ALWAYS AS IDENTITY, -- the order of arrival, and a holder's token
  since    bigint  NOT NULL,                     -- times are microseconds since 1970
  expires  bigint  NOT NULL,
  mode     integer NOT NULL,                     -- 0 exclusive, 1 shared, 2 counted
  permits  integer NOT NULL,
  held     boolean NOT NULL,
  name     bytea   NOT NULL,
  slot     text    NOT NULL COLLATE "C",         -- '' for an exclusive holder, and otherwise id
  id       text    NOT NULL COLLATE "C",
  owner    bytea   NOT NULL,
  channel  text    NOT NULL DEFAULT '',          -- where a waiter listens
  claimant text    NOT NULL DEFAULT '',
  broken   bytea   NOT NULL DEFAULT '',
  PRIMARY KEY (name, held, slot)
);

CREATE INDEX IF NOT EXISTS {bare_waiters} ON {table} (name, seq) WHERE NOT held;

-- Says whether a ticket may join the holders. An expired one is deleted rather
-- than skipped, so that a step back of the clock cannot revive it.
CREATE OR REPLACE FUNCTION {table_admits}(name_ bytea, mode_ integer, permits_ integer, now_ bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  h record;
BEGIN
  LOOP
    SELECT slot, mode, expires INTO h FROM {table} WHERE name = name_ AND held LIMIT 1;
    IF NOT FOUND THEN RETURN true; END IF;
    EXIT WHEN h.expires > now_;
    DELETE FROM {table} WHERE name = name_ AND held AND slot = h.slot;
  END LOOP;
  IF mode_ <> 2 OR h.mode <> 2 THEN RETURN mode_ = 1 AND h.mode = 1; END IF;
  DELETE FROM {table} WHERE name = name_ AND held AND expires <= now_;
  RETURN (SELECT count(*) < permits_ FROM {table} WHERE name = name_ AND held);
END $$;

-- Admits the waiters whose turn has come, and says whether any are left. Each
-- keeps its expiry, so that dead ones run out together.
CREATE OR REPLACE FUNCTION {table_settle}(name_ bytea, now_ bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  w record;
BEGIN
  LOOP
    SELECT id, seq, mode, permits, expires, channel INTO w FROM {table} WHERE name = name_ AND NOT held ORDER BY seq LIMIT 1;
    IF NOT FOUND THEN
      RETURN false;
    ELSIF w.expires <= now_ THEN
      DELETE FROM {table} WHERE name = name_ AND NOT held AND seq = w.seq;
    ELSIF {table_admits}(name_, w.mode, w.permits, now_) THEN
      UPDATE {table} SET held = true, slot = CASE mode WHEN 0 THEN '' ELSE id END, since = now_
      WHERE name = name_ AND NOT held AND seq = w.seq;
      IF FOUND AND w.channel <> '' THEN PERFORM pg_notify(w.channel, w.id || ' ' || w.seq); END IF;
    ELSE
      RETURN true;
    END IF;
  END LOOP;
END $$;

-- Runs one operation. The kinds are j join, t try, r refresh, l leave, k keep
-- (linger), c claim, b break, x break at once, and s sweep. The outcomes are
-- h held, w waiting, n refused, g gone, c conflict of limits, and '' done.
CREATE OR REPLACE FUNCTION {table_one}(kind text, name_ bytea, id_ text, mode_ integer, permits_ integer, span bigint, text_ bytea, channel_ text, now_ bigint,
  OUT outcome text, OUT number bigint, OUT note bytea)
LANGUAGE plpgsql AS $$
DECLARE
  me record;
  claimants text[];
  queued boolean;
BEGIN
  outcome := 'g';
  IF kind = 's' THEN DELETE FROM {table} WHERE name = name_ AND expires <= now_; END IF;
  queued := kind <> 'l' AND {table_settle}(name_, now_);
  SELECT ctid, * INTO me FROM {table}
  WHERE name = name_ AND held = ANY ('{f,t}') AND slot = ANY (ARRAY['', id_]) AND id = id_;

  IF FOUND AND me.expires <= now_ THEN
    DELETE FROM {table} WHERE ctid = me.ctid;
    queued := {table_settle}(name_, now_);
    FOUND := false;
  END IF;
  IF NOT FOUND THEN
    IF kind NOT IN ('j', 't') THEN RETURN; END IF;
    IF mode_ = 2 THEN
      SELECT permits INTO number FROM {table} WHERE name = name_ AND mode = 2 AND expires > now_ LIMIT 1;
      IF number <> permits_ THEN outcome := 'c'; RETURN; END IF;
    END IF;
    queued := queued OR NOT {table_admits}(name_, mode_, permits_, now_);
    IF queued AND kind = 't' THEN outcome := 'n'; RETURN; END IF;
    INSERT INTO {table} (since, expires, mode, permits, held, name, slot, id, owner, channel)
    VALUES (now_, now_ + CASE WHEN queued THEN least(span, 15000000) ELSE span END, mode_, permits_, NOT queued,
      name_, CASE WHEN queued OR mode_ <> 0 THEN id_ ELSE '' END, id_, text_, channel_)
    RETURNING CASE WHEN held THEN 'h' ELSE 'w' END, seq INTO outcome, number;
    RETURN;
  END IF;

  IF kind = 'c' THEN claimants := regexp_split_to_array(encode(text_, 'escape'), ' '); END IF;
  note := me.broken;
  IF kind = 'b' THEN
    UPDATE {table} SET broken = text_ WHERE ctid = me.ctid;
    outcome := '';
  ELSIF kind = 'x' OR (kind = 'l' AND me.claimant <> '~') THEN
    DELETE FROM {table} WHERE ctid = me.ctid;
    queued := {table_settle}(name_, now_);
    IF kind = 'x' OR note = '' THEN outcome := ''; END IF;
  ELSIF me.claimant = '~' OR note <> '' OR (kind IN ('k', 'c') AND NOT me.held) THEN
    RETURN;
  ELSIF kind = 'c' AND me.claimant <> ALL (claimants) THEN
    outcome := 'n';
  ELSE
    UPDATE {table} SET expires = now_ + CASE WHEN held THEN span ELSE least(span, 15000000) END,
      claimant = CASE kind WHEN 'k' THEN '~' WHEN 'c' THEN claimants[2] ELSE claimant END
    WHERE ctid = me.ctid
    RETURNING CASE WHEN held THEN 'h' ELSE 'w' END, seq INTO STRICT outcome, number;
  END IF;
END $$;

-- Runs a batch in one call, so that no transaction ever waits for a client.
-- An operation that has its name to itself, in the batch and in the table, is
-- done together with all others of its kind. The table is often empty when it
-- is analysed, so the planner is told to use the index whatever it thinks.
CREATE OR REPLACE FUNCTION {table_apply}(keys integer[], kinds text[], lone boolean[], names bytea[], ids text[], modes integer[], limits integer[], spans bigint[], texts bytea[], channel_ text)
RETURNS TABLE (op bigint, outcome text, number bigint, note bytea, waiters bigint, holder_owner bytea, holder_age bigint, holder_left bigint)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_material = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  now_ bigint;
  served bigint[] := '{}';
  o record;
BEGIN
  -- A release that a crash undoes leaves a ticket to expire. A waiter that it
  -- admitted loses its lease, but is still first in line, so nobody overlaps it.
  PERFORM pg_advisory_xact_lock('{table}'::regclass::oid::integer, key),
    set_config('synchronous_commit', CASE WHEN kinds <@ '{l,s}' THEN 'off' ELSE replace(current_setting('synchronous_commit'), 'off', 'on') END, true)
  FROM unnest(keys) key;
  -- A request of several packets can be cut off before its COMMIT. Only TCP ends that wait.
  IF cardinality(kinds) > 1 OR length(names[1] || texts[1]) > 500 THEN
    PERFORM set_config('tcp_user_timeout', '3s', true), set_config('tcp_keepalives_idle', '2s', true), set_config('tcp_keepalives_interval', '1s', true);
  END IF;
  now_ := date_part('epoch', clock_timestamp()) * 1000000;

  IF 'l' = ANY (kinds) THEN
    outcome := '';
    FOR op IN
      DELETE FROM {table} t USING unnest(kinds, lone, names, ids) WITH ORDINALITY a(kind, alone, name, id, n)
      WHERE a.kind = 'l' AND a.alone AND t.name = a.name AND t.held AND t.slot = '' AND t.id = a.id
        AND t.expires > now_ AND t.broken = '' AND t.claimant <> '~'
        AND NOT EXISTS (SELECT FROM {table} w WHERE w.name = a.name AND NOT w.held OFFSET 0)
      RETURNING a.n
    LOOP served := served || op; RETURN NEXT; END LOOP;
  END IF;
  outcome := 'h';
  IF kinds && '{j,t}' THEN
    FOR op, number IN
      INSERT INTO {table} (since, expires, mode, permits, held, name, slot, id, owner)
      SELECT now_, now_ + a.span, 0, 0, true, a.name, '', a.id, a.owner
      FROM unnest(kinds, lone, names, ids, modes, spans, texts) a(kind, alone, name, id, mode, span, owner)
      WHERE a.kind IN ('j', 't') AND a.alone AND a.mode = 0 AND NOT EXISTS (SELECT FROM {table} t WHERE t.name = a.name OFFSET 0)
      RETURNING array_position(ids, id), seq
    LOOP served := served || op; RETURN NEXT; END LOOP;
  END IF;
  IF 'r' = ANY (kinds) THEN
    FOR op, number IN
      UPDATE {table} t SET expires = now_ + a.span FROM unnest(kinds, lone, names, ids, spans) WITH ORDINALITY a(kind, alone, name, id, span, n)
      WHERE a.kind = 'r' AND a.alone AND t.name = a.name AND t.held AND t.slot = '' AND t.id = a.id
        AND t.expires > now_ AND t.broken = '' AND t.claimant <> '~'
      RETURNING a.n, t.seq
    LOOP served := served || op; RETURN NEXT; END LOOP;
  END IF;
  IF cardinality(served) = cardinality(kinds) THEN RETURN; END IF;

  FOR o IN
    SELECT * FROM unnest(kinds, names, ids, modes, limits, spans, texts) WITH ORDINALITY a(kind, name, id, mode, permits, span, words, n)
    WHERE a.n <> ALL (served)
  LOOP
    SELECT o.n, * INTO op, outcome, number, note FROM {table_one}(o.kind, o.name, o.id, o.mode, o.permits, o.span, o.words, channel_, now_);
    waiters := NULL; holder_owner := NULL; holder_age := NULL; holder_left := NULL;
    IF outcome IN ('w', 'n') THEN
      SELECT owner, now_ - since, expires - now_,
        CASE WHEN o.kind <> 'r' THEN (SELECT count(*) % 100 FROM (SELECT FROM {table} WHERE name = o.name AND NOT held LIMIT 100) few) END
      INTO holder_owner, holder_age, holder_left, waiters FROM {table} WHERE name = o.name AND held LIMIT 1;
    END IF;
    RETURN NEXT;
  END LOOP;
END $$;

-- Runs a batch of one. Arrays and joins would be most of what it costs to take
-- a free name or to release a lone holder, so those are done here without.
CREATE OR REPLACE FUNCTION {table_alone}(key integer, kind text, name_ bytea, id_ text, mode_ integer, permits_ integer, span bigint, text_ bytea, channel_ text,
  OUT op bigint, OUT outcome text, OUT number bigint, OUT note bytea, OUT waiters bigint, OUT holder_owner bytea, OUT holder_age bigint, OUT holder_left bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  now_ bigint;
BEGIN
  -- These are assignments, which unlike PERFORM start no query.
  outcome := pg_advisory_xact_lock('{table}'::regclass::oid::integer, key);
  outcome := set_config('synchronous_commit', CASE kind WHEN 'l' THEN 'off' ELSE replace(current_setting('synchronous_commit'), 'off', 'on') END, true);
  now_ := date_part('epoch', clock_timestamp()) * 1000000;
  IF kind = 'l' THEN
    DELETE FROM {table} WHERE name = name_ AND held AND slot = '' AND id = id_ AND expires > now_ AND broken = '' AND claimant <> '~'
      AND NOT EXISTS (SELECT FROM {table} WHERE name = name_ AND NOT held)
    RETURNING 1, '' INTO op, outcome;
  ELSIF kind IN ('j', 't') AND mode_ = 0 THEN
    INSERT INTO {table} (since, expires, mode, permits, held, name, slot, id, owner)
    SELECT now_, now_ + span, 0, 0, true, name_, '', id_, text_ WHERE NOT EXISTS (SELECT FROM {table} WHERE name = name_)
    RETURNING 1, 'h', seq INTO op, outcome, number;
  END IF;
  IF op IS NULL THEN
    SELECT * INTO op, outcome, number, note, waiters, holder_owner, holder_age, holder_left
    FROM {table_apply}(ARRAY[key], ARRAY[kind], '{f}', ARRAY[name_], ARRAY[id_], ARRAY[mode_], ARRAY[permits_], ARRAY[span], ARRAY[text_], channel_);
  END IF;
END $$;
