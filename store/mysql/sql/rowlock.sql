-- The rows that are locked.
CREATE TABLE IF NOT EXISTS {table_names} (
  name VARBINARY(1280) NOT NULL PRIMARY KEY,
  made BIGINT          NOT NULL -- microseconds since 1970
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

