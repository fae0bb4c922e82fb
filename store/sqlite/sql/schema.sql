CREATE TABLE IF NOT EXISTS dlock_meta (
  only   INTEGER PRIMARY KEY CHECK (only = 1),
  format INTEGER NOT NULL,
  seq    INTEGER NOT NULL, -- the last number given to a ticket
  swept  INTEGER NOT NULL, -- when expired tickets were last looked for
  cursor BLOB    NOT NULL  -- the name from which to look next
);

-- Numbers start at the time in microseconds, so that tokens still rise when
-- the file has been deleted and made again.
INSERT OR IGNORE INTO dlock_meta
VALUES (1, 1, CAST(unixepoch('subsec') * 1000000 AS INTEGER), 0, x'');

CREATE TABLE IF NOT EXISTS dlock_tickets (
  name     BLOB    NOT NULL,
  place    INTEGER NOT NULL, -- 0 for a holder, and seq for a waiter
  id       TEXT    NOT NULL,
  seq      INTEGER NOT NULL, -- the order of arrival, and a holder's token
  mode     INTEGER NOT NULL, -- 0 exclusive, 1 shared, 2 counted
  permits  INTEGER NOT NULL,
  owner    TEXT    NOT NULL,
  since    INTEGER NOT NULL, -- times are microseconds since 1970
  expires  INTEGER NOT NULL,
  claimant TEXT    NOT NULL DEFAULT '',
  broken   TEXT    NOT NULL DEFAULT '',
  PRIMARY KEY (name, place, id)
) WITHOUT ROWID;

-- A lock that nobody waits for touches only the table.
CREATE INDEX IF NOT EXISTS dlock_waiters ON dlock_tickets (id) WHERE place > 0;
