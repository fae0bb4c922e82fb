-- A name's bucket is its CRC-32 modulo 32. A transaction that adds tickets
-- updates that row first, which numbers them. The numbers start at the time in
-- microseconds, so that tokens still rise when the table has been made again.
CREATE TABLE IF NOT EXISTS {table_buckets} (
  bucket TINYINT NOT NULL PRIMARY KEY,
  seq    BIGINT  NOT NULL
) ENGINE = InnoDB;

INSERT INTO {table_buckets} (bucket, seq)
SELECT 8 * a.n + 2 * b.n + c.n, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
FROM (SELECT 0 n UNION SELECT 1 UNION SELECT 2 UNION SELECT 3) a,
     (SELECT 0 n UNION SELECT 1 UNION SELECT 2 UNION SELECT 3) b,
     (SELECT 0 n UNION SELECT 1) c
ORDER BY 1 ON DUPLICATE KEY UPDATE bucket = bucket;

-- The tickets of a name that has, or had, more than one.
CREATE TABLE IF NOT EXISTS {table_queue} (
  name     VARBINARY(1280) NOT NULL,
  id       VARBINARY(26)   NOT NULL,
  seq      BIGINT          NOT NULL, -- the order of arrival, and a holder's token
  held     BOOLEAN         NOT NULL,
  mode     TINYINT         NOT NULL, -- 0 exclusive, 1 shared, 2 counted
  permits  INT             NOT NULL,
  owner    VARBINARY(256)  NOT NULL,
  since    BIGINT          NOT NULL, -- times are microseconds since 1970
  expires  BIGINT          NOT NULL,
  claimant VARBINARY(26)   NOT NULL,
  broken   VARBINARY(1024) NOT NULL,
  PRIMARY KEY (name, id),
  KEY queue (name, held, seq)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- One row for each name in use, which every change to that name locks. It is
-- the lone holder, or has an empty id if the tickets are in the queue.
CREATE TABLE IF NOT EXISTS {table} (
  name     VARBINARY(1280) NOT NULL PRIMARY KEY,
  id       VARBINARY(26)   NOT NULL,
  seq      BIGINT          NOT NULL,
  held     BOOLEAN         NOT NULL,
  mode     TINYINT         NOT NULL,
  permits  INT             NOT NULL,
  owner    VARBINARY(256)  NOT NULL,
  since    BIGINT          NOT NULL,
  expires  BIGINT          NOT NULL,
  claimant VARBINARY(26)   NOT NULL,
  broken   VARBINARY(1024) NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
