-- Storage format 1. Never edit this file.
CREATE TABLE IF NOT EXISTS `old_lease_meta` (
  one      TINYINT       NOT NULL PRIMARY KEY,
  format   INT           NOT NULL,
  strategy VARBINARY(16) NOT NULL,
  scope    VARBINARY(36) NOT NULL -- part of each advisory lock's name
) ENGINE = InnoDB;

-- A table that is made again gets the same scope, which running clients still use.
INSERT INTO `old_lease_meta`
VALUES (1, 1, 'lease', LEFT(SHA2(IF('`old_lease`' LIKE '%.%', '`old_lease`', CONCAT('`', DATABASE(), '`.`old_lease`')), 256), 36))
ON DUPLICATE KEY UPDATE one = 1;

-- A name's bucket is its CRC-32 modulo 32. A transaction that adds tickets
-- updates that row first, which numbers them. The numbers start at the time in
-- microseconds, so that tokens still rise when the table has been made again.
CREATE TABLE IF NOT EXISTS `old_lease_buckets` (
  bucket TINYINT NOT NULL PRIMARY KEY,
  seq    BIGINT  NOT NULL
) ENGINE = InnoDB;

INSERT INTO `old_lease_buckets` (bucket, seq)
SELECT 8 * a.n + 2 * b.n + c.n, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
FROM (SELECT 0 n UNION SELECT 1 UNION SELECT 2 UNION SELECT 3) a,
     (SELECT 0 n UNION SELECT 1 UNION SELECT 2 UNION SELECT 3) b,
     (SELECT 0 n UNION SELECT 1) c
ORDER BY 1 ON DUPLICATE KEY UPDATE bucket = bucket;

-- The tickets of a name that has, or had, more than one.
CREATE TABLE IF NOT EXISTS `old_lease_queue` (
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
CREATE TABLE IF NOT EXISTS `old_lease` (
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
UPDATE old_lease_buckets SET seq = IF(bucket = CRC32('job') % 32, 1000000000000000, 0);
INSERT INTO old_lease VALUES
  ('job', '', 0, 0, 0, 0, '', 0, 0, '', ''),
  ('lone', 'CCCCCCCCCCCCCCCCCCCCCCCCCC', 7, 1, 0, 0, 'old lone holder', 1e15, 9e15, '', '');
INSERT INTO old_lease_queue VALUES
  ('job', 'AAAAAAAAAAAAAAAAAAAAAAAAAA', 999999999999999, 1, 0, 0, 'old holder', 1e15, 9e15, '-', ''),
  ('job', 'BBBBBBBBBBBBBBBBBBBBBBBBBB', 1000000000000000, 0, 0, 0, 'old waiter', 1e15, 9e15, '', '');
