-- Storage format 1. Never edit this file.
CREATE TABLE IF NOT EXISTS `old_advisory_meta` (
  one      TINYINT       NOT NULL PRIMARY KEY,
  format   INT           NOT NULL,
  strategy VARBINARY(16) NOT NULL,
  scope    VARBINARY(36) NOT NULL -- random, and part of each advisory lock's name
) ENGINE = InnoDB;
INSERT INTO `old_advisory_meta` VALUES (1, 1, 'advisory', UUID()) ON DUPLICATE KEY UPDATE one = 1;
CREATE TABLE IF NOT EXISTS `old_advisory` (
  seq     BIGINT          NOT NULL AUTO_INCREMENT PRIMARY KEY, -- the token
  name    VARBINARY(1280) NOT NULL,
  id      VARBINARY(26)   NOT NULL,
  owner   VARBINARY(256)  NOT NULL,
  since   BIGINT          NOT NULL,                            -- microseconds since 1970
  session CHAR(32)        CHARACTER SET ascii NOT NULL,
  KEY (name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
INSERT INTO old_advisory VALUES (1000000000000000, 'job', 'AAAAAAAAAAAAAAAAAAAAAAAAAA', 'dead holder', 1e15, 'dlock:CCCCCCCCCCCCCCCCCCCCCCCCCC');
