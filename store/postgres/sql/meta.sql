CREATE TABLE IF NOT EXISTS {table_meta} (
  one      boolean PRIMARY KEY DEFAULT true CHECK (one),
  format   integer NOT NULL,
  strategy text    NOT NULL,
  scope    text    NOT NULL -- random, and part of each advisory lock's key
);

INSERT INTO {table_meta} VALUES (true, 1, '{strategy}', gen_random_uuid()) ON CONFLICT DO NOTHING;

