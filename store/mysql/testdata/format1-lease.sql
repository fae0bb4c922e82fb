-- Storage format 1. Never edit this file.
CREATE TABLE IF NOT EXISTS `old_lease_meta` (
  one      TINYINT       NOT NULL PRIMARY KEY,
  format   INT           NOT NULL,
  strategy VARBINARY(16) NOT NULL,
  scope    VARBINARY(36) NOT NULL -- random, and part of each advisory lock's name
) ENGINE = InnoDB;
INSERT INTO `old_lease_meta` VALUES (1, 1, 'lease', UUID()) ON DUPLICATE KEY UPDATE one = 1;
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
CREATE TABLE IF NOT EXISTS `old_lease` (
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
UPDATE old_lease_buckets SET seq = IF(bucket = CRC32('job') % 32, 1000000000000000, 0);
INSERT INTO old_lease VALUES
  ('job', 'AAAAAAAAAAAAAAAAAAAAAAAAAA', 999999999999999, 1, 0, 0, 'old holder', 1e15, 9e15, '-', ''),
  ('job', 'BBBBBBBBBBBBBBBBBBBBBBBBBB', 1000000000000000, 0, 0, 0, 'old waiter', 1e15, 9e15, '', '');
