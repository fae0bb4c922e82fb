-- A row counts only while a connection has the named lock in its session column.
CREATE TABLE IF NOT EXISTS {table} (
  seq     BIGINT          NOT NULL AUTO_INCREMENT PRIMARY KEY, -- the token
  name    VARBINARY(1280) NOT NULL,
  id      VARBINARY(26)   NOT NULL,
  owner   VARBINARY(256)  NOT NULL,
  since   BIGINT          NOT NULL,                            -- microseconds since 1970
  session CHAR(32)        CHARACTER SET ascii NOT NULL,
  KEY (name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- This dead row starts the numbers at the time in microseconds, so that tokens
-- still rise when the table has been made again.
INSERT INTO {table} VALUES ({now}, X'00', X'00', X'00', 0, 'dlock:') ON DUPLICATE KEY UPDATE seq = seq;
