CREATE TABLE IF NOT EXISTS {table_meta} (
  one      TINYINT       NOT NULL PRIMARY KEY,
  format   INT           NOT NULL,
  strategy VARBINARY(16) NOT NULL,
  scope    VARBINARY(36) NOT NULL -- random, and part of each advisory lock's name
) ENGINE = InnoDB;

INSERT INTO {table_meta} VALUES (1, 1, '{strategy}', UUID()) ON DUPLICATE KEY UPDATE one = 1;

