CREATE TABLE IF NOT EXISTS {table_meta} (
  one      TINYINT       NOT NULL PRIMARY KEY,
  format   INT           NOT NULL,
  strategy VARBINARY(16) NOT NULL,
  scope    VARBINARY(36) NOT NULL -- part of each advisory lock's name
) ENGINE = InnoDB;

-- A table that is made again gets the same scope, which running clients still use.
INSERT INTO {table_meta}
VALUES (1, 1, '{strategy}', LEFT(SHA2(IF('{table}' LIKE '%.%', '{table}', CONCAT('`', DATABASE(), '`.{table}')), 256), 36))
ON DUPLICATE KEY UPDATE one = 1;

